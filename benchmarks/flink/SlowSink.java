import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.util.ratelimit.RateLimiterStrategy;
import org.apache.flink.connector.datagen.source.DataGeneratorSource;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/** The twin of `endurance slow-sink`. Takes the rows per second and the megabytes of state. */
public class SlowSink {
    public static void main(String[] arguments) throws Exception {
        long rate = Long.parseLong(arguments[0]);
        long pauseNanos = 20_000_000_000L / rate;
        var environment = StreamExecutionEnvironment.getExecutionEnvironment().setParallelism(2);
        var numbers = new DataGeneratorSource<Long>(
                n -> n, Long.MAX_VALUE, RateLimiterStrategy.perSecond(rate), Types.LONG);
        environment.fromSource(numbers, WatermarkStrategy.noWatermarks(), "numbers")
                .keyBy(n -> n % 1000, Types.LONG)
                .process(new Ballast(Integer.parseInt(arguments[1])))
                .keyBy(n -> n % 999, Types.LONG)
                .reduce((earlier, n) -> n)
                .filter(n -> {
                    long started = System.nanoTime();
                    while (System.nanoTime() - started < pauseNanos) {}
                    return false;
                })
                .print();
        environment.execute();
    }

    static class Ballast extends KeyedProcessFunction<Long, Long, Long> {
        private final int megabytes;
        private transient ValueState<String> ballast;

        Ballast(int megabytes) {
            this.megabytes = megabytes;
        }

        @Override
        public void open(OpenContext context) {
            ballast = getRuntimeContext().getState(new ValueStateDescriptor<>("ballast", Types.STRING));
        }

        @Override
        public void processElement(Long n, Context context, Collector<Long> out) throws Exception {
            if (n < 1000) {
                ballast.update("x".repeat(1000 * megabytes));
            }
            out.collect(n);
        }
    }
}

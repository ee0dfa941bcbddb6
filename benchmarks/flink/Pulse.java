import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.SplittableRandom;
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

/** The twin of `pulse`. Takes the megabytes of state and the pulse file. */
public class Pulse {
    static final long ROWS_PER_SECOND = 40_000;
    static final long LANES = 16;
    static final long ROWS_PER_PULSE = 40;

    public static void main(String[] arguments) throws Exception {
        long keys = 1000 * Long.parseLong(arguments[0]);
        var environment = StreamExecutionEnvironment.getExecutionEnvironment().setParallelism(2);
        // Each of the two splits counts through its own half of the range; this interleaves them.
        long half = 1L << 40;
        var numbers = new DataGeneratorSource<Long>(n -> n % half * 2 + n / half, 2 * half,
                RateLimiterStrategy.perSecond(ROWS_PER_SECOND), Types.LONG);
        environment.fromSource(numbers, WatermarkStrategy.noWatermarks(), "numbers")
                .keyBy(n -> isPulse(n, keys) ? lane(n) : n % keys, Types.LONG)
                .process(new Ballast(keys, arguments[1]))
                .print();
        environment.execute();
    }

    static boolean isPulse(long n, long keys) {
        return n >= keys && n % ROWS_PER_PULSE == 0;
    }

    static long lane(long n) {
        return n / ROWS_PER_PULSE % LANES;
    }

    static class Ballast extends KeyedProcessFunction<Long, Long, Long> {
        private final long keys;
        private final String file;
        private transient ValueState<long[]> ballast;
        private transient ValueState<Long> count;

        Ballast(long keys, String file) {
            this.keys = keys;
            this.file = file;
        }

        @Override
        public void open(OpenContext context) {
            ballast = getRuntimeContext().getState(new ValueStateDescriptor<>("ballast", long[].class));
            count = getRuntimeContext().getState(new ValueStateDescriptor<>("count", Types.LONG));
        }

        @Override
        public void processElement(Long n, Context context, Collector<Long> out) throws Exception {
            Long earlier = count.value();
            count.update(earlier == null ? 1 : earlier + 1);
            if (n < keys) {
                ballast.update(new SplittableRandom(n).longs(125).toArray());
            } else if (isPulse(n, keys)) {
                ballast.value();
                Files.writeString(Path.of(file), lane(n) + " " + System.currentTimeMillis() + "\n",
                        StandardOpenOption.CREATE, StandardOpenOption.APPEND);
            }
        }
    }
}

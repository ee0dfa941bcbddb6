import java.time.Duration;
import java.util.stream.StreamSupport;
import org.apache.flink.api.common.JobExecutionResult;
import org.apache.flink.api.common.accumulators.LongCounter;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.co.ProcessJoinFunction;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.EventTimeSessionWindows;
import org.apache.flink.streaming.api.windowing.assigners.SlidingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/**
 * The twins of jobs/src/bin/twins, on RocksDB and checkpointed every 10 s.
 * Arguments: job, events, work folder.
 */
public class Operators {
    static final long KEYS = 100_000;
    static final String PREFIX = "/department".repeat(10);
    static final long EVENTS_PER_MILLISECOND = 100;

    public static void main(String[] args) throws Exception {
        long events = Long.parseLong(args[1]);
        run(args[0], events / 10, args[2]); // lets the JIT warm up
        JobExecutionResult result = run(args[0], events, args[2]);
        System.out.printf("millis=%d rows=%s total=%s%n", result.getNetRuntime(),
                result.getAccumulatorResult("rows"), result.getAccumulatorResult("total"));
    }

    static JobExecutionResult run(String job, long events, String folder) throws Exception {
        Configuration config = new Configuration();
        config.setString("state.backend.type", "rocksdb");
        config.setString("execution.checkpointing.interval", "10 s");
        config.setString("execution.checkpointing.incremental", "true");
        config.setString("execution.checkpointing.dir", "file://" + folder);
        config.setString("taskmanager.memory.managed.size", "4 gb");
        config.setString("pipeline.object-reuse", "true");
        StreamExecutionEnvironment env = StreamExecutionEnvironment.createLocalEnvironment(2, config);
        DataStream<Long> results = switch (job) {
            case "timers" -> by(KEYS, events(env, events, 0)).process(new SumPerSecond());
            case "sessions" -> by(KEYS, events(env, events, 0))
                    .window(EventTimeSessionWindows.withGap(Duration.ofSeconds(1)))
                    .reduce(Operators::add)
                    .map(session -> session.f2 * (session.f1 % 1000));
            case "interval-join" -> by(KEYS, events(env, events / 2, 0))
                    .intervalJoin(by(KEYS, events(env, events / 2, 1)))
                    .between(Duration.ZERO, Duration.ofSeconds(1))
                    .process(new Product());
            case "hot-key" -> events(env, events, 0)
                    .keyBy(event -> event.f0 % 20 == 0 ? event.f0 % KEYS : 0, Types.LONG)
                    .process(new CountsByAmount());
            case "distinct-keys" -> events(env, events, 0)
                    .keyBy(event -> "id-" + event.f0, Types.STRING)
                    .process(new FirstSightings());
            case "long-keys" -> events(env, events, 0)
                    .keyBy(event -> Tuple2.of(PREFIX + "/" + event.f0 % 997, event.f0 % 50),
                            Types.<Tuple2<String, Long>>TUPLE(Types.STRING, Types.LONG))
                    .window(TumblingEventTimeWindows.of(Duration.ofSeconds(5)))
                    .reduce(Operators::add)
                    .map(sum -> sum.f2 * (sum.f1 % 1000));
            case "count-windows" -> by(1000, events(env, events, 0)).countWindow(200, 10).aggregate(new Size());
            case "medians" -> by(1000, events(env, events, 0))
                    .window(SlidingEventTimeWindows.of(Duration.ofSeconds(4), Duration.ofSeconds(1)))
                    .apply(new Median());
            default -> throw new IllegalArgumentException("there is no job " + job);
        };
        results.map(new Checksum()).sinkTo(new DiscardingSink<>());
        return env.execute();
    }

    static KeyedStream<Tuple3<Long, Long, Long>, Long> by(long keys, DataStream<Tuple3<Long, Long, Long>> events) {
        return events.keyBy(event -> event.f0 % keys, Types.LONG);
    }

    static Tuple3<Long, Long, Long> add(Tuple3<Long, Long, Long> a, Tuple3<Long, Long, Long> b) {
        return Tuple3.of(a.f0, Math.max(a.f1, b.f1), a.f2 + b.f2);
    }

    /** Events as (draw, time in ms, amount). Two sources interleave them, to advance through time together. */
    static DataStream<Tuple3<Long, Long, Long>> events(StreamExecutionEnvironment env, long count, long salt) {
        return env.fromSequence(0, count - 1)
                .map(n -> event(n % (count / 2) * 2 + n / (count / 2), salt))
                .returns(Types.TUPLE(Types.LONG, Types.LONG, Types.LONG))
                .assignTimestampsAndWatermarks(WatermarkStrategy
                        .<Tuple3<Long, Long, Long>>forMonotonousTimestamps()
                        .withTimestampAssigner((event, ignored) -> event.f1));
    }

    /** Times are multiples of 3 ms, so no two are exactly one session gap apart: Flink decides that by timing. */
    static Tuple3<Long, Long, Long> event(long n, long salt) {
        long mixed = (2 * n + salt) * 0x9E3779B97F4A7C15L;
        mixed = (mixed ^ mixed >>> 32) * 0x9E3779B97F4A7C15L;
        return Tuple3.of(mixed >>> 24, n / EVENTS_PER_MILLISECOND / 3 * 3, n % 1000);
    }

    /** Sums each key's amounts, and emits the sum after each second in which it had any. */
    static class SumPerSecond extends KeyedProcessFunction<Long, Tuple3<Long, Long, Long>, Long> {
        ValueState<Long> sum;

        @Override
        public void open(OpenContext context) {
            sum = getRuntimeContext().getState(new ValueStateDescriptor<>("sum", Types.LONG));
        }

        @Override
        public void processElement(Tuple3<Long, Long, Long> event, Context context, Collector<Long> out)
                throws Exception {
            Long before = sum.value();
            sum.update(event.f2 + (before == null ? 0 : before));
            context.timerService().registerEventTimeTimer(event.f1 / 1000 * 1000 + 999);
        }

        @Override
        public void onTimer(long time, OnTimerContext context, Collector<Long> out) throws Exception {
            Long total = sum.value();
            sum.clear();
            out.collect(time + (total == null ? 0 : total));
        }
    }

    static class CountsByAmount extends KeyedProcessFunction<Long, Tuple3<Long, Long, Long>, Long> {
        MapState<Long, Long> counts;

        @Override
        public void open(OpenContext context) {
            counts = getRuntimeContext().getMapState(new MapStateDescriptor<>("counts", Types.LONG, Types.LONG));
        }

        @Override
        public void processElement(Tuple3<Long, Long, Long> event, Context context, Collector<Long> out)
                throws Exception {
            Long before = counts.get(event.f2);
            long count = before == null ? 1 : before + 1;
            counts.put(event.f2, count);
            out.collect(count);
        }
    }

    static class FirstSightings extends KeyedProcessFunction<String, Tuple3<Long, Long, Long>, Long> {
        ValueState<Boolean> seen;

        @Override
        public void open(OpenContext context) {
            seen = getRuntimeContext().getState(new ValueStateDescriptor<>("seen", Types.BOOLEAN));
        }

        @Override
        public void processElement(Tuple3<Long, Long, Long> event, Context context, Collector<Long> out)
                throws Exception {
            if (seen.value() == null) {
                seen.update(true);
                out.collect((long) context.getCurrentKey().length());
            }
        }
    }

    static class Size implements AggregateFunction<Tuple3<Long, Long, Long>, Long, Long> {
        @Override
        public Long createAccumulator() {
            return 0L;
        }

        @Override
        public Long add(Tuple3<Long, Long, Long> event, Long size) {
            return size + 1;
        }

        @Override
        public Long getResult(Long size) {
            return size;
        }

        @Override
        public Long merge(Long a, Long b) {
            return a + b;
        }
    }

    static class Median implements WindowFunction<Tuple3<Long, Long, Long>, Long, Long, TimeWindow> {
        @Override
        public void apply(Long key, TimeWindow window, Iterable<Tuple3<Long, Long, Long>> events,
                Collector<Long> out) {
            long[] amounts = StreamSupport.stream(events.spliterator(), false)
                    .mapToLong(event -> event.f2).sorted().toArray();
            out.collect(amounts[amounts.length / 2]);
        }
    }

    static class Product extends ProcessJoinFunction<Tuple3<Long, Long, Long>, Tuple3<Long, Long, Long>, Long> {
        @Override
        public void processElement(Tuple3<Long, Long, Long> left, Tuple3<Long, Long, Long> right,
                Context context, Collector<Long> out) {
            out.collect(left.f2 * right.f2);
        }
    }

    static class Checksum extends RichMapFunction<Long, Long> {
        final LongCounter rows = new LongCounter();
        final LongCounter total = new LongCounter();

        @Override
        public void open(OpenContext context) {
            getRuntimeContext().addAccumulator("rows", rows);
            getRuntimeContext().addAccumulator("total", total);
        }

        @Override
        public Long map(Long result) {
            rows.add(1L);
            total.add(result);
            return result;
        }
    }
}

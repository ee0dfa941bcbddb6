import java.time.Instant;
import java.util.TreeMap;
import java.util.concurrent.locks.LockSupport;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.connector.datagen.source.DataGeneratorSource;
import org.apache.flink.connector.datagen.source.GeneratorFunction;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** The twin of `latency`. Takes the events per second, and the seconds to warm up and to measure. */
public class Latency {
    static final long SPLITS = 2;
    static final long KEYS = 10_000;
    static final long SHORTEST_SLEEP_MICROS = 500;
    static final long BUCKET_MICROS = 10;

    public static class Event {
        public long number;
        public long due;
        public long count;
    }

    public static void main(String[] arguments) throws Exception {
        long perSecond = Long.parseLong(arguments[0]);
        long first = perSecond * Long.parseLong(arguments[1]);
        long events = first + perSecond * Long.parseLong(arguments[2]);
        var environment = StreamExecutionEnvironment.getExecutionEnvironment().setParallelism(2);
        environment.enableCheckpointing(1000);
        var schedule = new DataGeneratorSource<>(new Schedule(perSecond, events), events, Types.POJO(Event.class));
        environment.fromSource(schedule, WatermarkStrategy.noWatermarks(), "schedule")
                .keyBy(event -> event.number / SPLITS % KEYS, Types.LONG)
                .reduce((last, next) -> {
                    next.count = last.count + 1;
                    return next;
                })
                .sinkTo(context -> new Delays(first));
        environment.execute();
    }

    static long now() {
        Instant now = Instant.now();
        return now.getEpochSecond() * 1_000_000 + now.getNano() / 1000;
    }

    static class Schedule implements GeneratorFunction<Long, Event> {
        private final long perSecond;
        private final long perSplit;
        private long start;

        Schedule(long perSecond, long events) {
            this.perSecond = perSecond;
            this.perSplit = events / SPLITS;
        }

        @Override
        public Event map(Long index) {
            if (start == 0) {
                start = now();
            }
            var event = new Event();
            // Each split counts through its own part of the range; this interleaves them.
            event.number = index % perSplit * SPLITS + index / perSplit;
            event.due = start + event.number * 1_000_000 / perSecond;
            event.count = 1;
            for (long early; (early = event.due - now()) > 0; ) {
                LockSupport.parkNanos(1000 * Math.max(early, SHORTEST_SLEEP_MICROS));
            }
            return event;
        }
    }

    static class Delays implements SinkWriter<Event> {
        private final long first;
        private final TreeMap<Long, Long> counts = new TreeMap<>();

        Delays(long first) {
            this.first = first;
        }

        @Override
        public void write(Event event, Context context) {
            if (event.number >= first) {
                counts.merge((Math.max(now() - event.due, 0) + BUCKET_MICROS - 1) / BUCKET_MICROS, 1L, Long::sum);
            }
        }

        @Override
        public void flush(boolean hasEnded) {
            if (hasEnded) {
                counts.forEach((bucket, events) ->
                        System.out.println("micros=" + bucket * BUCKET_MICROS + " events=" + events));
            }
        }

        @Override
        public void close() {}
    }
}

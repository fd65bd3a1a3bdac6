import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLong;
import software.amazon.awssdk.auth.credentials.*;
import software.amazon.awssdk.awscore.client.builder.AwsClientBuilder;
import software.amazon.awssdk.awscore.defaultsmode.DefaultsMode;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.cloudwatch.CloudWatchAsyncClient;
import software.amazon.awssdk.services.dynamodb.DynamoDbAsyncClient;
import software.amazon.awssdk.services.dynamodb.model.*;
import software.amazon.awssdk.services.kinesis.KinesisAsyncClient;
import software.amazon.kinesis.common.*;
import software.amazon.kinesis.coordinator.Scheduler;
import software.amazon.kinesis.leases.LeaseManagementConfig;
import software.amazon.kinesis.lifecycle.events.*;
import software.amazon.kinesis.metrics.*;
import software.amazon.kinesis.processor.*;
import software.amazon.kinesis.retrieval.fanout.FanOutConfig;

/**
 * A KCL application that reads a number of records through Enhanced Fan-Out, and stops.
 *
 * <p>With -Dprint=true it prints their data, checkpoints and shuts down cleanly. Otherwise it prints
 * the CPU seconds from its first record to its last. With -DtableOnly=true it only creates its table.
 */
public final class Peer implements ShardRecordProcessor {
    private static final boolean PRINT = Boolean.getBoolean("print");
    private static final AtomicLong REMAINING = new AtomicLong(), CPU_AT_FIRST = new AtomicLong();
    private static final CountDownLatch DONE = new CountDownLatch(1);

    public static void main(String[] args) throws Exception {
        String app = args[3];
        REMAINING.set(Long.parseLong(args[4]));
        KinesisAsyncClient kinesis = KinesisClientUtil.createKinesisAsyncClient(onLoopback(KinesisAsyncClient.builder(), args[0]));
        DynamoDbAsyncClient dynamo = onLoopback(DynamoDbAsyncClient.builder(), args[1]).build();
        createTable(dynamo, app);
        if (Boolean.getBoolean("tableOnly")) Runtime.getRuntime().halt(0);

        CloudWatchAsyncClient unused = onLoopback(CloudWatchAsyncClient.builder(), args[1]).build();
        String[] streams = args[2].split(",");
        ConfigsBuilder configs = new ConfigsBuilder(tracker(streams), app, kinesis, dynamo, unused, UUID.randomUUID().toString(), Peer::new);
        // The defaults take two minutes to start.
        LeaseManagementConfig leases = configs.leaseManagementConfig().shardSyncIntervalMillis(1000).failoverTimeMillis(3000);
        // Worker metrics would probe the instance metadata address.
        leases.workerUtilizationAwareAssignmentConfig().disableWorkerMetrics(true);
        FanOutConfig fanOut = new FanOutConfig(kinesis).applicationName(app).streamName(streams.length == 1 ? streams[0] : null);
        Scheduler scheduler = new Scheduler(configs.checkpointConfig(), configs.coordinatorConfig(), leases, configs.lifecycleConfig(),
                configs.metricsConfig().metricsLevel(MetricsLevel.NONE).metricsFactory(new NullMetricsFactory()),
                configs.processorConfig(), configs.retrievalConfig().retrievalSpecificConfig(fanOut));
        new Thread(scheduler).start();

        boolean complete = DONE.await(10, TimeUnit.MINUTES);
        if (PRINT) scheduler.startGracefulShutdown().get(60, TimeUnit.SECONDS);
        else System.out.println((cpuMillis() - CPU_AT_FIRST.get()) / 1e3);
        Runtime.getRuntime().halt(complete ? 0 : 1);
    }

    private static long cpuMillis() {
        return ProcessHandle.current().info().totalCpuDuration().map(Duration::toMillis).orElseThrow();
    }

    private static <B extends AwsClientBuilder<B, ?>> B onLoopback(B builder, String endpoint) {
        URI uri = URI.create(endpoint);
        if (!uri.getHost().equals("127.0.0.1")) throw new IllegalArgumentException("not on loopback: " + endpoint);
        return builder.region(Region.US_EAST_1).defaultsMode(DefaultsMode.LEGACY).endpointOverride(uri)
                .credentialsProvider(StaticCredentialsProvider.create(AwsBasicCredentials.create("test", "test")));
    }

    private static StreamTracker tracker(String[] streams) {
        var start = InitialPositionInStreamExtended.newInitialPosition(InitialPositionInStream.TRIM_HORIZON);
        if (streams.length == 1) return new SingleStreamTracker(streams[0], start);
        List<StreamConfig> configs = Arrays.stream(streams)
                .map(name -> new StreamConfig(StreamIdentifier.multiStreamInstance("000000000000:" + name + ":" + epochOf(name)), start))
                .toList();
        return new MultiStreamTracker() {
            @Override public List<StreamConfig> streamConfigList() { return configs; }
            @Override public FormerStreamsLeasesDeletionStrategy formerStreamsLeasesDeletionStrategy() {
                return new FormerStreamsLeasesDeletionStrategy.NoLeaseDeletionStrategy();
            }
        };
    }

    /** The environment's EPOCH_name, or else 1: an application may choose any. */
    private static String epochOf(String stream) {
        return System.getenv().getOrDefault("EPOCH_" + stream, "1");
    }

    /** With the index that KCL would add afterwards, which LocalStack on the host cannot do. */
    @SuppressWarnings("unchecked")
    private static void createTable(DynamoDbAsyncClient dynamo, String name) {
        if (dynamo.listTables().join().tableNames().contains(name)) return;
        dynamo.createTable(table -> table.tableName(name).billingMode(BillingMode.PAY_PER_REQUEST)
                .attributeDefinitions(a -> a.attributeName("leaseKey").attributeType("S"), a -> a.attributeName("leaseOwner").attributeType("S"))
                .keySchema(key -> key.attributeName("leaseKey").keyType("HASH"))
                .globalSecondaryIndexes(index -> index.indexName("LeaseOwnerToLeaseKeyIndex")
                        .keySchema(key -> key.attributeName("leaseOwner").keyType("HASH"), key -> key.attributeName("leaseKey").keyType("RANGE"))
                        .projection(projection -> projection.projectionType("KEYS_ONLY")))).join();
    }

    @Override public void initialize(InitializationInput input) {}
    @Override public void leaseLost(LeaseLostInput input) {}
    @Override public void shardEnded(ShardEndedInput input) { checkpoint(input.checkpointer()); }
    @Override public void shutdownRequested(ShutdownRequestedInput input) { checkpoint(input.checkpointer()); }

    @Override public void processRecords(ProcessRecordsInput input) {
        if (CPU_AT_FIRST.get() == 0) CPU_AT_FIRST.compareAndSet(0, cpuMillis());
        if (PRINT) input.records().forEach(record -> System.out.println(StandardCharsets.UTF_8.decode(record.data())));
        if (REMAINING.addAndGet(-input.records().size()) <= 0) DONE.countDown();
    }

    private static void checkpoint(RecordProcessorCheckpointer checkpointer) {
        try {
            checkpointer.checkpoint();
        } catch (Exception error) {
            System.err.println("the checkpoint failed: " + error);
        }
    }
}

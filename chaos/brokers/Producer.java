import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.transaction.Transaction;

/**
 * Sends to Pulsar, whose Java client alone has transactions. Arguments: URL, topic, time-out in seconds.
 *
 * <p>A send is lines of a partition, a space and a payload, and then a line of plain, commit or abort. It is
 * answered with a line of succeeded, failed or unknown.
 */
public class Producer {
    static final Map<String, org.apache.pulsar.client.api.Producer<byte[]>> producers = new HashMap<>();
    static PulsarClient client;
    static String topic;
    static int timeout;

    public static void main(String[] arguments) throws Exception {
        client = PulsarClient.builder().serviceUrl(arguments[0]).enableTransaction(true)
            .maxBackoffInterval(1, TimeUnit.SECONDS).build();
        topic = arguments[1];
        timeout = Integer.parseInt(arguments[2]);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var messages = new ArrayList<String[]>();
        for (String line; (line = input.readLine()) != null; ) {
            if (line.contains(" ")) {
                messages.add(line.split(" ", 2));
            } else {
                System.out.println(send(messages, line));
                messages.clear();
            }
        }
        System.exit(0);
    }

    static String send(List<String[]> messages, String manner) {
        var outcome = "failed";
        try {
            for (var message : messages) {
                if (!producers.containsKey(message[0])) {
                    var builder = client.newProducer().topic(topic + "-partition-" + message[0])
                        .sendTimeout(0, TimeUnit.SECONDS)
                        .batchingMaxPublishDelay(1, TimeUnit.SECONDS).batchingMaxMessages(100);
                    producers.put(message[0], await(builder.createAsync()));
                }
            }
            Transaction transaction = null;
            if (manner.equals("plain")) {
                outcome = "unknown";
            } else {
                transaction = await(client.newTransaction().withTransactionTimeout(10, TimeUnit.SECONDS).build());
            }
            var confirmations = new ArrayList<CompletableFuture<?>>();
            for (var message : messages) {
                var producer = producers.get(message[0]);
                var builder = transaction == null ? producer.newMessage() : producer.newMessage(transaction);
                confirmations.add(builder.value(message[1].getBytes(StandardCharsets.UTF_8)).sendAsync());
            }
            producers.values().forEach(producer -> producer.flushAsync());
            await(CompletableFuture.allOf(confirmations.toArray(CompletableFuture[]::new)));
            if (manner.equals("abort")) {
                await(transaction.abort());
                return "failed";
            }
            if (manner.equals("commit")) {
                outcome = "unknown";
                await(transaction.commit());
            }
            return "succeeded";
        } catch (Exception error) {
            return outcome;
        }
    }

    static <T> T await(CompletableFuture<T> future) throws Exception {
        return future.get(timeout, TimeUnit.SECONDS);
    }
}

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * The Java producer with its default settings, for the benchmark.
 *
 * <p>Each line of standard input is an order: {@code BOOTSTRAP MODE FILE PREFIX TOPICS COUNT}. It
 * sends COUNT events from FILE, in turn to the topics PREFIX-0 and on, and prints the seconds until
 * all were acknowledged. A transactional producer sends them in one transaction. Orders with the
 * same first four words share a producer, and an empty line closes all of those.
 *
 * <p>FILE has each event's key and then its value, each after its length in four bytes.
 */
public final class Produce {
  public static void main(String[] arguments) throws Exception {
    Map<List<String>, KafkaProducer<byte[], byte[]>> producers = new HashMap<>();
    var orders = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = orders.readLine()) != null; ) {
      if (line.isEmpty()) {
        producers.values().forEach(KafkaProducer::close);
        producers.clear();
        System.out.println(0);
        continue;
      }
      List<String> order = List.of(line.split(" "));
      var producer =
          producers.computeIfAbsent(order.subList(0, 4), it -> open(it.get(0), it.get(1)));
      System.out.println(send(producer, order));
    }
  }

  private static KafkaProducer<byte[], byte[]> open(String bootstrap, String mode) {
    Map<String, Object> settings = new HashMap<>();
    settings.put("bootstrap.servers", bootstrap);
    settings.put("enable.idempotence", !mode.equals("plain"));
    if (mode.equals("transactional")) {
      settings.put("transactional.id", UUID.randomUUID().toString());
    }
    var bytes = new ByteArraySerializer();
    var producer = new KafkaProducer<>(settings, bytes, bytes);
    if (mode.equals("transactional")) {
      producer.initTransactions();
    }
    return producer;
  }

  private static double send(KafkaProducer<byte[], byte[]> producer, List<String> order)
      throws Exception {
    boolean isTransactional = order.get(1).equals("transactional");
    List<byte[]> fields = read(Path.of(order.get(2)));
    String[] topics = new String[Integer.parseInt(order.get(4))];
    Arrays.setAll(topics, index -> order.get(3) + "-" + index);
    int count = Integer.parseInt(order.get(5));
    var failure = new AtomicReference<Exception>();
    Callback note = (written, error) -> failure.compareAndSet(null, error);

    long started = System.nanoTime();
    if (isTransactional) {
      producer.beginTransaction();
    }
    for (int number = 0; number < count; number++) {
      int at = 2 * number % fields.size();
      String topic = topics[number % topics.length];
      producer.send(new ProducerRecord<>(topic, fields.get(at), fields.get(at + 1)), note);
    }
    producer.flush();
    if (isTransactional) {
      producer.commitTransaction();
    }
    if (failure.get() != null) {
      throw failure.get();
    }
    return (System.nanoTime() - started) / 1e9;
  }

  private static List<byte[]> read(Path file) throws Exception {
    List<byte[]> fields = new ArrayList<>();
    for (var rest = ByteBuffer.wrap(Files.readAllBytes(file)); rest.hasRemaining(); ) {
      fields.add(new byte[rest.getInt()]);
      rest.get(fields.get(fields.size() - 1));
    }
    return fields;
  }
}

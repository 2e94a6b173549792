// Drives Apache Kafka's Java client by the commands that tests/harness/driver.py describes.

import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

public final class Driver {
  private KafkaProducer<byte[], byte[]> producer;
  private KafkaConsumer<byte[], byte[]> consumer;
  private final List<Future<RecordMetadata>> unflushed = new ArrayList<>();

  public static void main(String[] arguments) throws IOException {
    var json = new ObjectMapper();
    json.getFactory()
        .setStreamReadConstraints(
            StreamReadConstraints.builder().maxStringLength(Integer.MAX_VALUE).build());
    var driver = new Driver();
    var commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = commands.readLine(); line != null; line = commands.readLine()) {
      Map<String, Object> reply;
      try {
        reply = Collections.singletonMap("ok", driver.run(json.readTree(line)));
      } catch (Exception error) {
        reply = Map.of("error", error + ", caused by " + error.getCause());
      }
      System.out.println(json.writeValueAsString(reply));
    }
    System.exit(0);
  }

  private Object run(JsonNode command) throws Exception {
    switch (command.get("op").asText()) {
      case "open" -> open(command);
      case "send" -> send(command.get("records"));
      case "flush" -> {
        return flush();
      }
      case "begin" -> producer.beginTransaction();
      case "commit" -> producer.commitTransaction();
      case "abort" -> producer.abortTransaction();
      case "join" -> join(command);
      case "assign" -> assign(command);
      case "poll" -> {
        return poll(command.get("count").asInt());
      }
      case "seek" ->
          consumer.seek(
              new TopicPartition(command.get("topic").asText(), 0), command.get("offset").asLong());
      case "leave" -> leave();
      case "close" -> close();
      default -> {
        try (var admin = Admin.create(connection(command))) {
          return administer(admin, command);
        }
      }
    }
    return null;
  }

  private static Map<String, Object> connection(JsonNode command) {
    var config = new HashMap<String, Object>();
    config.put("bootstrap.servers", command.get("bootstrap").asText());
    config.put("client.id", command.get("client_id").asText());
    return config;
  }

  private void open(JsonNode command) {
    var config = connection(command);
    var mode = command.get("mode").asText();
    config.put("acks", command.get("acks").asText());
    config.put("compression.type", command.get("codec").asText());
    config.put("enable.idempotence", !mode.equals("plain"));
    config.put("max.in.flight.requests.per.connection", mode.equals("plain") ? 1 : 5);
    config.put("linger.ms", 100);
    config.put("batch.size", 1 << 19);
    config.put("max.request.size", 160 << 20);
    config.put("buffer.memory", 320L << 20);
    if (mode.equals("transactional")) {
      config.put("transactional.id", command.get("transactional_id").asText());
    }
    command.get("native").properties().forEach(e -> config.put(e.getKey(), e.getValue().asText()));
    producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
    if (mode.equals("transactional")) {
      producer.initTransactions();
    }
  }

  private void send(JsonNode records) throws IOException {
    for (var given : records) {
      var record =
          new ProducerRecord<>(
              given.get("topic").asText(),
              given.get("partition").asInt(),
              given.hasNonNull("timestamp") ? given.get("timestamp").asLong() : null,
              given.get("key").binaryValue(),
              given.get("value").binaryValue());
      for (var header : given.get("headers")) {
        record.headers().add(header.get("key").asText(), header.get("value").binaryValue());
      }
      unflushed.add(producer.send(record));
    }
  }

  private List<String> flush() throws InterruptedException {
    producer.flush();
    var failures = new ArrayList<String>();
    for (var delivery : unflushed) {
      try {
        delivery.get();
      } catch (ExecutionException error) {
        failures.add(error.getCause().toString());
      }
    }
    unflushed.clear();
    return failures;
  }

  private void join(JsonNode command) {
    openConsumer(command);
    consumer.subscribe(List.of(command.get("topic").asText()));
  }

  private void assign(JsonNode command) {
    openConsumer(command);
    var partition = new TopicPartition(command.get("topic").asText(), 0);
    consumer.assign(List.of(partition));
    consumer.seek(partition, command.get("offset").asLong());
  }

  private void openConsumer(JsonNode command) {
    var config = connection(command);
    if (command.has("group")) {
      config.put("group.id", command.get("group").asText());
    }
    config.put("auto.offset.reset", "earliest");
    config.put("enable.auto.commit", false);
    var committed = command.get("committed").asBoolean();
    config.put("isolation.level", committed ? "read_committed" : "read_uncommitted");
    config.put("fetch.max.wait.ms", 100);
    command.get("native").properties().forEach(e -> config.put(e.getKey(), e.getValue().asText()));
    consumer =
        new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
  }

  record Header(String key, byte[] value) {}

  record Received(
      int partition, long offset, long timestamp, byte[] key, byte[] value, List<Header> headers) {}

  private List<Received> poll(int count) {
    var received = new ArrayList<Received>();
    while (received.size() < count) {
      for (var record : consumer.poll(Duration.ofMillis(100))) {
        var headers = new ArrayList<Header>();
        record.headers().forEach(header -> headers.add(new Header(header.key(), header.value())));
        received.add(
            new Received(
                record.partition(),
                record.offset(),
                record.timestamp(),
                record.key(),
                record.value(),
                headers));
      }
    }
    return received;
  }

  private void leave() {
    consumer.commitSync();
    consumer.close();
    consumer = null;
  }

  private void close() {
    unflushed.clear();
    if (producer != null) {
      producer.close(Duration.ZERO);
      producer = null;
    }
    if (consumer != null) {
      consumer.close();
      consumer = null;
    }
  }

  private static Object administer(Admin admin, JsonNode command) throws Exception {
    var op = command.get("op").asText();
    var topic = command.path("topic").asText();
    return switch (op) {
      case "brokers" ->
          admin.describeCluster().nodes().get().stream()
              .map(node -> node.host() + ":" + node.port())
              .toList();
      case "create_topic" -> {
        var retention = Map.of("retention.ms", command.get("retention_ms").asText());
        var wanted = new NewTopic(topic, command.get("partitions").asInt(), (short) 1);
        yield admin.createTopics(List.of(wanted.configs(retention))).all().get();
      }
      case "retention_ms" -> {
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        var configs = admin.describeConfigs(List.of(resource)).all().get();
        yield configs.get(resource).get("retention.ms").value();
      }
      case "delete_topic" -> admin.deleteTopics(List.of(topic)).all().get();
      default -> throw new IllegalArgumentException("unknown op " + op);
    };
  }
}

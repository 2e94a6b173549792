// Drives kafkajs by the commands that tests/harness/driver.py describes.

import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { createInterface } from "node:readline";
import kafkajs from "kafkajs";

/** @import { Consumer, KafkaMessage, Producer, Transaction } from "kafkajs" */
/**
 * @typedef {{ key: string, value: string | null }} Header
 * @typedef {{ topic: string, partition: number, offset: number, timestamp: number | null,
 *   key: string | null, value: string | null, headers: Header[] }} Described
 * @typedef {{ op: string, bootstrap: string, client_id: string, mode: string, codec: "none" | "gzip", acks: string,
 *   transactional_id: string, native: object, records: Described[], topic: string, group: string,
 *   committed: boolean, offset: number, count: number }} Command
 */

// The other codecs come in other people's packages.
const CODECS = { none: kafkajs.CompressionTypes.None, gzip: kafkajs.CompressionTypes.GZIP };

/** @param {Command} command */
function connection(command) {
  return new kafkajs.Kafka({
    brokers: [command.bootstrap],
    clientId: command.client_id,
    logCreator: () => (entry) => console.error(JSON.stringify(entry)),
    // By default kafkajs gives up after five retries, which a restart may outlast.
    retry: { retries: 100, initialRetryTime: 100, maxRetryTime: 1000 },
  });
}

/** @param {string | null} text */
const decode = (text) => (text === null ? null : Buffer.from(text, "base64"));

/** @param {Buffer | string | null | undefined} data */
const encode = (data) => data?.toString("base64") ?? null;

/** @param {Described} record */
function toMessage({ partition, timestamp, key, value, headers }) {
  /** @type {Record<string, Buffer[]>} */
  const byName = {};
  for (const header of headers) {
    if (header.value === null) throw new Error("kafkajs cannot write a null header");
    (byName[header.key] ??= []).push(Buffer.from(header.value, "base64"));
  }
  return { partition, timestamp: timestamp?.toString(), key: decode(key), value: decode(value), headers: byName };
}

/**
 * @param {string} topic
 * @param {number} partition
 * @param {KafkaMessage} message
 * @returns {Described}
 */
function describe(topic, partition, message) {
  return {
    topic,
    partition,
    offset: Number(message.offset),
    timestamp: Number(message.timestamp),
    key: encode(message.key),
    value: encode(message.value),
    headers: Object.entries(message.headers ?? {}).flatMap(([key, values]) =>
      [values].flat().map((value) => ({ key, value: encode(value) })),
    ),
  };
}

class Writer {
  /** @type {Transaction | undefined} */
  transaction;
  /** @type {string[]} */
  #failures = [];
  #sent = Promise.resolve();

  /** @param {Command} command */
  constructor(command) {
    this.options = { acks: command.acks === "all" ? -1 : Number(command.acks), compression: CODECS[command.codec] };
    /** @type {Producer} */
    this.producer = connection(command).producer({
      createPartitioner: kafkajs.Partitioners.DefaultPartitioner,
      idempotent: command.mode !== "plain",
      transactionalId: command.mode === "transactional" ? command.transactional_id : undefined,
      maxInFlightRequests: 1,
      ...command.native,
    });
  }

  /**
   * kafkajs has no queue, and keeps the order of two calls only if the second waits for the first.
   * @param {Described[]} records
   */
  send(records) {
    const sender = this.transaction ?? this.producer;
    const topicMessages = records.map((record) => ({ topic: record.topic, messages: [toMessage(record)] }));
    this.#sent = this.#sent.then(async () => {
      await sender.sendBatch({ ...this.options, topicMessages }).catch((error) => this.#failures.push(String(error)));
    });
  }

  async flush() {
    await this.#sent;
    return this.#failures.splice(0);
  }
}

class Reader {
  /** @type {Described[]} */
  #arrived = [];
  /** @type {Map<number, Described>} */
  #lastPolled = new Map();
  /** @type {Error | undefined} */
  #failure;
  #events = new EventEmitter();

  /** @param {Command} command */
  constructor(command) {
    /** @type {Consumer} */
    this.consumer = connection(command).consumer({
      groupId: command.group,
      readUncommitted: !command.committed,
      maxWaitTimeInMs: 100,
      ...command.native,
    });
    this.consumer.on(this.consumer.events.CRASH, ({ payload }) => {
      if (!payload.restart) this.#failure = payload.error;
      this.#events.emit("change");
    });
  }

  /**
   * @param {string} topic
   * @param {number} [offset] Where to start in partition 0.
   */
  async start(topic, offset) {
    await this.consumer.connect();
    await this.consumer.subscribe({ topic, fromBeginning: true });
    const joined = this.consumer.run({
      autoCommit: false,
      eachMessage: async ({ partition, message }) => {
        this.#arrived.push(describe(topic, partition, message));
        this.#events.emit("change");
      },
    });
    if (offset) this.consumer.seek({ topic, partition: 0, offset: String(offset) });
    await joined;
  }

  /** @param {number} count */
  async poll(count) {
    while (this.#arrived.length < count) {
      if (this.#failure) throw this.#failure;
      await once(this.#events, "change");
    }
    for (const record of this.#arrived) this.#lastPolled.set(record.partition, record);
    return this.#arrived.splice(0);
  }

  commit() {
    const last = [...this.#lastPolled.values()];
    return this.consumer.commitOffsets(
      last.map(({ topic, partition, offset }) => ({ topic, partition, offset: String(offset + 1) })),
    );
  }
}

/** @type {Writer | undefined} */
let writer;
/** @type {Reader | undefined} */
let reader;

/**
 * @template T
 * @param {T | undefined} part
 */
function opened(part) {
  if (!part) throw new Error("an earlier command is missing");
  return part;
}

/** @param {Command} command */
async function run(command) {
  switch (command.op) {
    case "open":
      writer = new Writer(command);
      return writer.producer.connect();
    case "send":
      return opened(writer).send(command.records);
    case "flush":
      return opened(writer).flush();
    case "begin":
      opened(writer).transaction = await opened(writer).producer.transaction();
      return;
    case "commit":
      return opened(writer?.transaction).commit();
    case "abort":
      return opened(writer?.transaction).abort();
    case "join":
      reader = new Reader(command);
      return reader.start(command.topic);
    case "assign":
      // kafkajs reads only in a group.
      reader = new Reader({ ...command, group: randomUUID() });
      return reader.start(command.topic, command.offset);
    case "poll":
      return opened(reader).poll(command.count);
    case "leave":
      await opened(reader).commit();
      return opened(reader).consumer.disconnect();
    case "close":
      await Promise.all([writer?.producer.disconnect(), reader?.consumer.disconnect()]);
      writer = reader = undefined;
      return;
    default:
      throw new Error(`unknown op ${command.op}`);
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const reply = await run(JSON.parse(line)).then(
    (result) => ({ ok: result ?? null }),
    (error) => ({ error: String(error) }),
  );
  console.log(JSON.stringify(reply));
}
process.exit();

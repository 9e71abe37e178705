// A Kafka producer, since only that can open a transaction.
import { Kafka, logLevel } from "kafkajs";
import { PICO_TOKEN } from "./walk.js";

/** Leaves a transaction open in a stream. */
export async function openTransaction(transactionalId, name) {
  const username = Buffer.from(PICO_TOKEN.split(".")[0], "base64url").toString();
  const kafka = new Kafka({
    brokers: [process.env.KAFKA_BOOTSTRAP],
    sasl: { mechanism: "plain", username, password: PICO_TOKEN },
    logLevel: logLevel.NOTHING,
  });
  const producer = kafka.producer({ transactionalId, transactionTimeout: 600_000 });
  await producer.connect();
  try {
    const transaction = await producer.transaction();
    const topic = name.slice(1).replaceAll("/", ".");
    await transaction.send({ topic, messages: [{ value: '"undecided"', partition: 0 }] });
  } finally {
    await producer.disconnect();
  }
}

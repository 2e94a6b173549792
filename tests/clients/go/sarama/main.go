// Drives sarama by the commands that tests/harness/driver.py describes.
package main

import (
	"fmt"
	"log"
	"time"

	"github.com/IBM/sarama"

	"headgate/tests/clients/go/driver"
)

type client struct {
	producer   sarama.AsyncProducer
	deliveries *driver.Deliveries
	consumer   *consumer
}

var acks = map[string]sarama.RequiredAcks{
	"0": sarama.NoResponse, "1": sarama.WaitForLocal, "all": sarama.WaitForAll,
}

func main() {
	sarama.Logger = log.Default()
	sarama.MaxRequestSize = 192 << 20
	sarama.MaxResponseSize = 200_000_000
	driver.Serve(new(client).run)
}

func (d *client) run(c driver.Command) (result any, err error) {
	switch c.Op {
	case "open":
		err = d.open(c)
	case "send":
		d.send(c.Records)
	case "flush":
		result = d.deliveries.Wait()
	case "begin":
		err = d.producer.BeginTxn()
	case "commit":
		err = d.producer.CommitTxn()
	case "abort":
		err = d.producer.AbortTxn()
	case "join":
		d.consumer, err = join(c)
	case "assign":
		d.consumer, err = assign(c)
	case "poll":
		result, err = d.consumer.poll(c.Count)
	case "leave":
		d.consumer.commit()
		err = d.closeConsumer()
	case "close":
		if d.producer != nil {
			d.producer.AsyncClose()
			d.producer = nil
		}
		err = d.closeConsumer()
	default:
		err = fmt.Errorf("unknown op %q", c.Op)
	}
	return result, err
}

func newConfig(c driver.Command) *sarama.Config {
	config := sarama.NewConfig()
	config.ClientID = c.ClientID
	config.Metadata.Full = false
	config.Net.ReadTimeout = time.Minute
	// By default sarama gives up within a second, which is less than a restart may take.
	config.Metadata.Retry.Max = 100
	config.Producer.Retry.Max = 100
	return config
}

func (d *client) open(c driver.Command) error {
	config := newConfig(c)
	config.Net.MaxOpenRequests = 1
	config.Producer.RequiredAcks = acks[c.Acks]
	config.Producer.Idempotent = c.Mode != "plain"
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Flush.Frequency = 100 * time.Millisecond
	config.Producer.MaxMessageBytes = 160 << 20
	config.Producer.Timeout = 30 * time.Second
	config.Producer.Return.Successes = true
	if c.Mode == "transactional" {
		config.Producer.Transaction.ID = c.TransactionalID
	}
	if err := config.Producer.Compression.UnmarshalText([]byte(c.Codec)); err != nil {
		return err
	}
	producer, err := sarama.NewAsyncProducer([]string{c.Bootstrap}, config)
	if err != nil {
		return err
	}
	deliveries := new(driver.Deliveries)
	go func() {
		for range producer.Successes() {
			deliveries.Finish(nil)
		}
	}()
	go func() {
		for failure := range producer.Errors() {
			deliveries.Finish(failure)
		}
	}()
	d.producer, d.deliveries = producer, deliveries
	return nil
}

func (d *client) send(records []driver.Record) {
	for _, given := range records {
		m := &sarama.ProducerMessage{
			Topic:     given.Topic,
			Partition: given.Partition,
			Timestamp: given.Time(),
			Key:       sarama.ByteEncoder(given.Key),
			Value:     sarama.ByteEncoder(given.Value),
		}
		for _, h := range given.Headers {
			m.Headers = append(m.Headers, sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value})
		}
		d.deliveries.Start()
		d.producer.Input() <- m
	}
}

func (d *client) closeConsumer() error {
	if d.consumer == nil {
		return nil
	}
	defer func() { d.consumer = nil }()
	return d.consumer.close()
}

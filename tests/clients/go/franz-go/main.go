// Drives franz-go by the commands that tests/harness/driver.py describes.
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"headgate/tests/clients/go/driver"
)

type client struct {
	producer, consumer *kgo.Client
	deliveries         *driver.Deliveries
}

var (
	ctx    = context.Background()
	codecs = map[string]kgo.CompressionCodec{
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}
	acks = map[string]kgo.Acks{"0": kgo.NoAck(), "1": kgo.LeaderAck(), "all": kgo.AllISRAcks()}
)

func main() {
	driver.Serve(new(client).run)
}

func (d *client) run(c driver.Command) (any, error) {
	switch c.Op {
	case "open":
		return nil, d.open(c)
	case "send":
		d.send(c.Records)
		return nil, nil
	case "flush":
		err := d.producer.Flush(ctx)
		return d.deliveries.Wait(), err
	case "begin":
		return nil, d.producer.BeginTransaction()
	case "commit":
		return nil, d.producer.EndTransaction(ctx, kgo.TryCommit)
	case "abort":
		if err := d.producer.AbortBufferedRecords(ctx); err != nil {
			return nil, err
		}
		return nil, d.producer.EndTransaction(ctx, kgo.TryAbort)
	case "join":
		return nil, d.consume(c, kgo.ConsumerGroup(c.Group), kgo.ConsumeTopics(c.Topic), kgo.DisableAutoCommit())
	case "assign":
		start := map[string]map[int32]kgo.Offset{c.Topic: {0: kgo.NewOffset().At(c.Offset)}}
		return nil, d.consume(c, kgo.ConsumePartitions(start))
	case "poll":
		return d.poll(c.Count)
	case "seek":
		d.consumer.SetOffsets(map[string]map[int32]kgo.EpochOffset{
			c.Topic: {0: {Epoch: -1, Offset: c.Offset}},
		})
		return nil, nil
	case "leave":
		defer closeClient(&d.consumer)
		return nil, d.consumer.CommitUncommittedOffsets(ctx)
	case "close":
		closeClient(&d.producer)
		closeClient(&d.consumer)
		return nil, nil
	}
	return administer(c)
}

func connect(c driver.Command, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options,
		kgo.SeedBrokers(c.Bootstrap),
		kgo.ClientID(c.ClientID),
		// A failed produce waits for fresh metadata, which by default takes five seconds.
		kgo.MetadataMinAge(100*time.Millisecond),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)),
	)...)
}

func closeClient(client **kgo.Client) {
	if *client != nil {
		(*client).Close()
		*client = nil
	}
}

func (d *client) open(c driver.Command) (err error) {
	options := []kgo.Opt{
		kgo.RequiredAcks(acks[c.Acks]),
		kgo.ProducerBatchCompression(codecs[c.Codec]),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(100 * time.Millisecond),
		kgo.ProducerBatchMaxBytes(160 << 20),
		kgo.BrokerMaxWriteBytes(192 << 20),
	}
	switch c.Mode {
	case "plain":
		options = append(options, kgo.DisableIdempotentWrite())
	case "transactional":
		options = append(options, kgo.TransactionalID(c.TransactionalID))
	}
	if c.Native.AlwaysRetryEOF {
		options = append(options, kgo.AlwaysRetryEOF())
	}
	d.deliveries = new(driver.Deliveries)
	d.producer, err = connect(c, options...)
	return err
}

func (d *client) send(records []driver.Record) {
	deliveries := d.deliveries
	for _, given := range records {
		r := &kgo.Record{
			Topic:     given.Topic,
			Partition: given.Partition,
			Timestamp: given.Time(),
			Key:       given.Key,
			Value:     given.Value,
		}
		for _, h := range given.Headers {
			r.Headers = append(r.Headers, kgo.RecordHeader(h))
		}
		deliveries.Start()
		d.producer.Produce(ctx, r, func(_ *kgo.Record, err error) { deliveries.Finish(err) })
	}
}

func (d *client) consume(c driver.Command, options ...kgo.Opt) (err error) {
	if c.Committed {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	d.consumer, err = connect(c, append(options,
		kgo.BrokerMaxReadBytes(200_000_000),
		kgo.FetchMaxWait(100*time.Millisecond),
	)...)
	return err
}

func (d *client) poll(count int) ([]driver.Record, error) {
	received := []driver.Record{}
	for len(received) < count {
		fetches := d.consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for _, r := range fetches.Records() {
			headers := []driver.Header{}
			for _, h := range r.Headers {
				headers = append(headers, driver.Header(h))
			}
			received = append(received, driver.Record{
				Partition: r.Partition,
				Offset:    r.Offset,
				Timestamp: r.Timestamp.UnixMilli(),
				Key:       r.Key,
				Value:     r.Value,
				Headers:   headers,
			})
		}
	}
	return received, nil
}

func administer(c driver.Command) (any, error) {
	client, err := connect(c)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	switch c.Op {
	case "brokers":
		brokers, err := admin.ListBrokers(ctx)
		var addresses []string
		for _, broker := range brokers {
			addresses = append(addresses, fmt.Sprintf("%s:%d", broker.Host, broker.Port))
		}
		return addresses, err
	case "create_topic":
		configs := map[string]*string{"retention.ms": &c.RetentionMs}
		_, err := admin.CreateTopic(ctx, c.Partitions, 1, configs, c.Topic)
		return nil, err
	case "retention_ms":
		topics, err := admin.DescribeTopicConfigs(ctx, c.Topic)
		if err != nil {
			return nil, err
		}
		for _, config := range topics[0].Configs {
			if config.Key == "retention.ms" {
				return config.Value, nil
			}
		}
		return nil, topics[0].Err
	case "delete_topic":
		_, err := admin.DeleteTopic(ctx, c.Topic)
		return nil, err
	}
	return nil, fmt.Errorf("unknown op %q", c.Op)
}

// Drives franz-go by the commands that tests/harness/driver.py describes.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

type header struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

type record struct {
	Topic     string   `json:"topic"`
	Partition int32    `json:"partition"`
	Offset    int64    `json:"offset"`
	Timestamp int64    `json:"timestamp"`
	Key       []byte   `json:"key"`
	Value     []byte   `json:"value"`
	Headers   []header `json:"headers"`
}

type command struct {
	Op, Bootstrap, Mode, Codec, Acks, Topic, Group string

	ClientID        string `json:"client_id"`
	TransactionalID string `json:"transactional_id"`
	RetentionMs     string `json:"retention_ms"`
	Records         []record
	Count           int
	Offset          int64
	Partitions      int32
	Native          struct{ AlwaysRetryEOF bool }
}

type driver struct {
	producer, consumer *kgo.Client

	failuresLock sync.Mutex
	failures     []string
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
	commands, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var d driver
	for {
		var c command
		if err := commands.Decode(&c); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		result, err := d.run(c)
		reply := map[string]any{"ok": result}
		if err != nil {
			reply = map[string]any{"error": err.Error()}
		}
		if err := replies.Encode(reply); err != nil {
			log.Fatal(err)
		}
	}
}

func (d *driver) run(c command) (any, error) {
	switch c.Op {
	case "open":
		return nil, d.open(c)
	case "send":
		d.send(c.Records)
		return nil, nil
	case "flush":
		err := d.producer.Flush(ctx)
		return d.takeFailures(), err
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
		return nil, d.join(c)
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

func connect(c command, options ...kgo.Opt) (*kgo.Client, error) {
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

func (d *driver) open(c command) (err error) {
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
	d.takeFailures()
	d.producer, err = connect(c, options...)
	return err
}

func (d *driver) send(records []record) {
	for _, given := range records {
		r := &kgo.Record{
			Topic:     given.Topic,
			Partition: given.Partition,
			Timestamp: time.UnixMilli(given.Timestamp),
			Key:       given.Key,
			Value:     given.Value,
		}
		for _, h := range given.Headers {
			r.Headers = append(r.Headers, kgo.RecordHeader(h))
		}
		d.producer.Produce(ctx, r, func(_ *kgo.Record, err error) {
			if err != nil {
				d.failuresLock.Lock()
				defer d.failuresLock.Unlock()
				d.failures = append(d.failures, err.Error())
			}
		})
	}
}

func (d *driver) takeFailures() []string {
	d.failuresLock.Lock()
	defer d.failuresLock.Unlock()
	failures := d.failures
	d.failures = []string{}
	return failures
}

func (d *driver) join(c command) (err error) {
	d.consumer, err = connect(c,
		kgo.ConsumerGroup(c.Group),
		kgo.ConsumeTopics(c.Topic),
		kgo.DisableAutoCommit(),
		kgo.BrokerMaxReadBytes(200_000_000),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(100*time.Millisecond),
	)
	return err
}

func (d *driver) poll(count int) ([]record, error) {
	received := []record{}
	for len(received) < count {
		fetches := d.consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		for _, r := range fetches.Records() {
			headers := []header{}
			for _, h := range r.Headers {
				headers = append(headers, header(h))
			}
			received = append(received,
				record{r.Topic, r.Partition, r.Offset, r.Timestamp.UnixMilli(), r.Key, r.Value, headers})
		}
	}
	return received, nil
}

func administer(c command) (any, error) {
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

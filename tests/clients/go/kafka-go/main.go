// Drives kafka-go's Writer and Reader by the commands that tests/harness/driver.py describes.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/segmentio/kafka-go"

	"headgate/tests/clients/go/driver"
)

type client struct {
	writer     *kafka.Writer
	deliveries *driver.Deliveries
	reader     *kafka.Reader
	polled     []kafka.Message
}

var (
	ctx    = context.Background()
	logger = kafka.LoggerFunc(log.Printf)
	acks   = map[string]kafka.RequiredAcks{
		"0": kafka.RequireNone, "1": kafka.RequireOne, "all": kafka.RequireAll,
	}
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
		return d.deliveries.Wait(), nil
	case "join", "assign":
		return nil, d.consume(c)
	case "poll":
		return d.poll(c.Count)
	case "leave":
		return nil, errors.Join(d.reader.CommitMessages(ctx, d.polled...), d.reader.Close())
	case "close":
		// Each Close waits for requests that no test needs any more.
		if d.writer != nil {
			go d.writer.Close()
		}
		if d.reader != nil {
			go d.reader.Close()
		}
		*d = client{}
		return nil, nil
	}
	return nil, fmt.Errorf("unknown op %q", c.Op)
}

func (d *client) open(c driver.Command) error {
	deliveries := new(driver.Deliveries)
	d.deliveries = deliveries
	d.writer = &kafka.Writer{
		Addr:         kafka.TCP(c.Bootstrap),
		Transport:    &kafka.Transport{ClientID: c.ClientID},
		Balancer:     kafka.BalancerFunc(func(m kafka.Message, _ ...int) int { return m.Partition }),
		RequiredAcks: acks[c.Acks],
		BatchTimeout: 100 * time.Millisecond,
		BatchBytes:   160 << 20,
		WriteTimeout: time.Minute,
		MaxAttempts:  100,
		ErrorLogger:  logger,
		Async:        true,
		Completion: func(messages []kafka.Message, err error) {
			for range messages {
				deliveries.Finish(err)
			}
		},
	}
	return d.writer.Compression.UnmarshalText([]byte(c.Codec))
}

func (d *client) send(records []driver.Record) {
	for _, given := range records {
		m := kafka.Message{
			Topic:     given.Topic,
			Partition: int(given.Partition),
			Time:      given.Time(),
			Key:       given.Key,
			Value:     given.Value,
		}
		for _, h := range given.Headers {
			m.Headers = append(m.Headers, kafka.Header(h))
		}
		d.deliveries.Start()
		if err := d.writer.WriteMessages(ctx, m); err != nil {
			d.deliveries.Finish(err)
		}
	}
}

func (d *client) consume(c driver.Command) error {
	config := kafka.ReaderConfig{
		Brokers:     []string{c.Bootstrap},
		Dialer:      &kafka.Dialer{ClientID: c.ClientID},
		GroupID:     c.Group,
		Topic:       c.Topic,
		ErrorLogger: logger,
	}
	if c.Op == "join" {
		// Leaving a group waits for the last fetch, which by default takes ten seconds.
		config.MaxWait = time.Second
	}
	if c.Committed {
		config.IsolationLevel = kafka.ReadCommitted
	}
	d.reader, d.polled = kafka.NewReader(config), nil
	if c.Op == "assign" {
		return d.reader.SetOffset(c.Offset)
	}
	return nil
}

func (d *client) poll(count int) ([]driver.Record, error) {
	received := []driver.Record{}
	for len(received) < count {
		m, err := d.reader.FetchMessage(ctx)
		if err != nil {
			return nil, err
		}
		d.polled = append(d.polled, m)
		r := driver.Record{
			Partition: int32(m.Partition),
			Offset:    m.Offset,
			Timestamp: m.Time.UnixMilli(),
			Key:       m.Key,
			Value:     m.Value,
			Headers:   []driver.Header{},
		}
		for _, h := range m.Headers {
			r.Headers = append(r.Headers, driver.Header(h))
		}
		received = append(received, r)
	}
	return received, nil
}

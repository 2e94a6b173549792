package main

import (
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"

	"headgate/tests/clients/go/driver"
)

// A consumer reads either one partition or its share in a group.
type consumer struct {
	messages <-chan *sarama.ConsumerMessage
	failures <-chan error
	close    func() error

	// Only a group has a session.
	session sarama.ConsumerGroupSession
	polled  []*sarama.ConsumerMessage
}

func consumerConfig(c driver.Command) *sarama.Config {
	config := newConfig(c)
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Enable = false
	config.Consumer.Return.Errors = true
	if c.Committed {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	return config
}

func assign(c driver.Command) (*consumer, error) {
	parent, err := sarama.NewConsumer([]string{c.Bootstrap}, consumerConfig(c))
	if err != nil {
		return nil, err
	}
	partition, err := parent.ConsumePartition(c.Topic, 0, c.Offset)
	if err != nil {
		return nil, errors.Join(err, parent.Close())
	}
	failures := make(chan error, 1)
	go func() {
		if failure, ok := <-partition.Errors(); ok {
			failures <- failure
		}
	}()
	return &consumer{
		messages: partition.Messages(),
		failures: failures,
		close:    func() error { return errors.Join(partition.Close(), parent.Close()) },
	}, nil
}

func join(c driver.Command) (*consumer, error) {
	group, err := sarama.NewConsumerGroup([]string{c.Bootstrap}, c.Group, consumerConfig(c))
	if err != nil {
		return nil, err
	}
	m := member{make(chan sarama.ConsumerGroupSession), make(chan *sarama.ConsumerMessage)}
	ended := make(chan error, 1)
	// A test's group has one member, so it has one session.
	go func() { ended <- group.Consume(context.Background(), []string{c.Topic}, m) }()
	select {
	case session := <-m.sessions:
		return &consumer{
			messages: m.messages,
			failures: group.Errors(),
			close:    group.Close,
			session:  session,
		}, nil
	case err := <-ended:
		return nil, errors.Join(err, group.Close())
	}
}

func (c *consumer) poll(count int) ([]driver.Record, error) {
	received := []driver.Record{}
	for len(received) < count {
		select {
		case err := <-c.failures:
			return nil, err
		case m := <-c.messages:
			c.polled = append(c.polled, m)
			r := driver.Record{
				Partition: m.Partition,
				Offset:    m.Offset,
				Timestamp: m.Timestamp.UnixMilli(),
				Key:       m.Key,
				Value:     m.Value,
				Headers:   []driver.Header{},
			}
			for _, h := range m.Headers {
				r.Headers = append(r.Headers, driver.Header{Key: string(h.Key), Value: h.Value})
			}
			received = append(received, r)
		}
	}
	return received, nil
}

func (c *consumer) commit() {
	for _, m := range c.polled {
		c.session.MarkMessage(m, "")
	}
	c.session.Commit()
}

// A member hands a group's session and its messages over to the commands.
type member struct {
	sessions chan sarama.ConsumerGroupSession
	messages chan *sarama.ConsumerMessage
}

func (m member) Setup(session sarama.ConsumerGroupSession) error {
	m.sessions <- session
	return nil
}

func (member) Cleanup(sarama.ConsumerGroupSession) error {
	return nil
}

func (m member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		select {
		case m.messages <- message:
		case <-session.Context().Done():
			return nil
		}
	}
	return nil
}

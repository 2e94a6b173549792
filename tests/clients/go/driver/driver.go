// Package driver reads the commands that tests/harness/driver.py describes, and answers them.
package driver

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"sync"
	"time"
)

type Header struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

type Record struct {
	Topic     string   `json:"topic"`
	Partition int32    `json:"partition"`
	Offset    int64    `json:"offset"`
	Timestamp int64    `json:"timestamp"`
	Key       []byte   `json:"key"`
	Value     []byte   `json:"value"`
	Headers   []Header `json:"headers"`
}

// Time is the zero time, which each client takes for "now", if the record has no timestamp.
func (r Record) Time() time.Time {
	if r.Timestamp == 0 {
		return time.Time{}
	}
	return time.UnixMilli(r.Timestamp)
}

type Command struct {
	Op, Bootstrap, Mode, Codec, Acks, Topic, Group string

	ClientID        string `json:"client_id"`
	TransactionalID string `json:"transactional_id"`
	RetentionMs     string `json:"retention_ms"`
	Committed       bool
	Records         []Record
	Count           int
	Offset          int64
	Partitions      int32
	Native          struct{ AlwaysRetryEOF bool }
}

// Serve answers each command with what run returns, until the input ends.
func Serve(run func(Command) (any, error)) {
	commands, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var c Command
		if err := commands.Decode(&c); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		result, err := run(c)
		reply := map[string]any{"ok": result}
		if err != nil {
			reply = map[string]any{"error": err.Error()}
		}
		if err := replies.Encode(reply); err != nil {
			log.Fatal(err)
		}
	}
}

// Deliveries follows the records that one producer has been given.
type Deliveries struct {
	unfinished sync.WaitGroup
	lock       sync.Mutex
	failures   []string
}

func (d *Deliveries) Start() {
	d.unfinished.Add(1)
}

func (d *Deliveries) Finish(err error) {
	defer d.unfinished.Done()
	if err != nil {
		d.lock.Lock()
		defer d.lock.Unlock()
		d.failures = append(d.failures, err.Error())
	}
}

// Wait returns the failures since it was last called, once every record is finished.
func (d *Deliveries) Wait() []string {
	d.unfinished.Wait()
	failures := d.failures
	d.failures = nil
	return failures
}

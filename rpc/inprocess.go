package rpc

import (
	"context"
	"sync"
	"time"
)

// inProcessDepth bounds a queue that nobody consumes. When a queue is full, its oldest message is dropped.
const inProcessDepth = 4096

type inProcess struct {
	mu     sync.Mutex
	queues map[string]chan queued
}

type queued struct {
	body    []byte
	expires time.Time
}

// InProcess returns a transport for roles that share a process.
func InProcess() Transport {
	return &inProcess{queues: map[string]chan queued{}}
}

func (t *inProcess) Publish(ctx context.Context, queue string, body []byte, ttl time.Duration) error {
	t.mu.Lock()
	messages, ok := t.queues[queue]
	t.mu.Unlock()
	if !ok {
		return ErrUnroutable
	}
	for ctx.Err() == nil {
		select {
		case messages <- queued{body, time.Now().Add(ttl)}:
			return nil
		default:
		}
		select {
		case <-messages:
		default:
		}
	}
	return ctx.Err()
}

func (t *inProcess) Consume(_ context.Context, queue Queue, deliver func(Delivery)) (func(), error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	messages, ok := t.queues[queue.Name]
	if !ok {
		messages = make(chan queued, inProcessDepth)
		t.queues[queue.Name] = messages
	}
	stopping := make(chan struct{})
	var consumer sync.WaitGroup
	consumer.Go(func() {
		for {
			select {
			case <-stopping:
				return
			case message := <-messages:
				if time.Now().Before(message.expires) {
					deliver(Delivery{Body: message.body})
				}
			}
		}
	})
	return sync.OnceFunc(func() {
		close(stopping)
		consumer.Wait()
		if queue.Private {
			t.mu.Lock()
			defer t.mu.Unlock()
			delete(t.queues, queue.Name)
		}
	}), nil
}

func (t *inProcess) Host() string { return "" }

func (t *inProcess) Check() error { return nil }

func (t *inProcess) Close() error { return nil }

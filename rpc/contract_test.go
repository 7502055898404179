package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/requestid"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/test/services"
)

const (
	testTimeout = 30 * time.Second
	echo        = wire.Method[string, string]("echo")
)

var discardLog = slog.New(slog.DiscardHandler)

func TestInProcess(t *testing.T) {
	contract(t, rpc.InProcess())
}

func TestRabbitMQ(t *testing.T) {
	broker := services.StartRabbitMQ(t)
	contract(t, dial(t, broker.URL()))

	t.Run("a wrong password is refused at once and not repeated", func(t *testing.T) {
		_, err := rpc.DialRabbit(t.Context(),
			config.Bus{TransportURL: config.URLs{"amqp://guest:hunter2@" + broker.Address + "/"}}, discardLog)
		require.ErrorContains(t, err, "username or password")
		assert.NotContains(t, err.Error(), "hunter2")
	})

	t.Run("a host's account speaks only for its host", func(t *testing.T) { checkHostAccounts(t, broker) })

	t.Run("the next broker is taken when one is lost", func(t *testing.T) {
		first := services.StartProxy(t, broker.Address)
		transport := dial(t, "amqp://guest:guest@127.0.0.1:"+services.FreePort(t),
			"amqp://guest:guest@"+first.Address, broker.URL())
		got, _ := consume(t, transport, rpc.Queue{Name: t.Name()})
		var used atomic.Bool
		first.Alter.Store(new(func([]byte) bool { used.Store(true); return false }))
		publish(t, transport, t.Name(), "over")
		assert.Equal(t, "over", next(t, got))
		assert.True(t, used.Load())
	})

	t.Run("a queue of the other type is refused with the setting's name", func(t *testing.T) {
		consume(t, dial(t, broker.URL()), rpc.Queue{Name: t.Name()})
		quorum, err := rpc.DialRabbit(t.Context(),
			config.Bus{TransportURL: config.URLs{broker.URL()}, QuorumQueues: true}, discardLog)
		require.NoError(t, err)
		_, err = quorum.Consume(t.Context(), rpc.Queue{Name: t.Name()}, func(rpc.Delivery) {})
		require.ErrorContains(t, err, "bus.quorum_queues")
		require.NoError(t, quorum.Close())
	})

	t.Run("a publish whose confirm is cut off is sent again", func(t *testing.T) {
		proxy := services.StartProxy(t, broker.Address)
		transport := dial(t, "amqp://guest:guest@"+proxy.Address+"/")
		got, _ := consume(t, transport, rpc.Queue{Name: t.Name(), Private: true})
		publish(t, transport, t.Name(), "before")
		require.Equal(t, "before", next(t, got))

		swallowed := make(chan struct{})
		swallow := func(data []byte) bool {
			if len(data) < 20 { // a heartbeat
				return true
			}
			proxy.Alter.Store(nil)
			close(swallowed)
			return false
		}
		proxy.Alter.Store(&swallow)
		publish(t, transport, t.Name(), "during")
		<-swallowed
		require.Equal(t, "during", next(t, got))

		proxy.Cut()
		require.Eventually(t, func() bool {
			return transport.Publish(t.Context(), t.Name(), []byte("after"), testTimeout) == nil && len(got) > 0
		}, testTimeout, 100*time.Millisecond, "the consumer comes back")
	})

	t.Run("a message over the broker's limit fails by itself", func(t *testing.T) {
		transport, huge := dial(t, broker.URL()), strings.Repeat("x", 16<<20)
		serve(t, transport, func(_ context.Context, text string) (string, error) {
			return map[string]string{"small": text, "large": huge}[text], nil
		})
		caller := node(t, transport)
		var callers sync.WaitGroup
		for _, request := range []string{huge, "large"} {
			callers.Go(func() {
				_, err := rpc.Call(t.Context(), caller, t.Name(), echo, request)
				assert.ErrorContains(t, err, "raise max_message_size")
				assert.False(t, fault.Is(err, fault.Unavailable), "nobody should try again")
			})
		}
		for range 20 {
			reply, err := rpc.Call(t.Context(), caller, t.Name(), echo, "small")
			require.NoError(t, err)
			assert.Equal(t, "small", reply)
		}
		callers.Wait()
	})

	t.Run("work that outlasts the acknowledgement timeout is delivered once", func(t *testing.T) {
		broker.Control(t, "eval",
			"application:set_env(rabbit, consumer_timeout, 200), application:set_env(rabbit, channel_tick_interval, 100).")
		transport := dial(t, broker.URL())
		got := make(chan string, 8)
		stop, err := transport.Consume(t.Context(), rpc.Queue{Name: t.Name()}, func(d rpc.Delivery) {
			got <- string(d.Body)
			if string(d.Body) == "long" {
				time.Sleep(time.Second)
			}
		})
		require.NoError(t, err)
		defer stop()
		publish(t, transport, t.Name(), "long")
		publish(t, transport, t.Name(), "next")
		assert.Equal(t, []string{"long", "next"}, []string{next(t, got), next(t, got)})
	})

	t.Run("a memory alarm blocks neither callers nor Close", func(t *testing.T) {
		blocked, waiting := dial(t, broker.URL()), dial(t, broker.URL())
		got, _ := consume(t, waiting, rpc.Queue{Name: t.Name()})
		broker.Control(t, "set_vm_memory_high_watermark", "0")
		require.Eventually(t, func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
			defer cancel()
			return errors.Is(blocked.Publish(ctx, "nowhere", nil, testTimeout), context.DeadlineExceeded)
		}, testTimeout, 50*time.Millisecond)
		require.NoError(t, blocked.Close())

		published := make(chan error)
		go func() { published <- waiting.Publish(t.Context(), t.Name(), []byte("held"), testTimeout) }()
		broker.Control(t, "set_vm_memory_high_watermark", "0.4")
		require.NoError(t, <-published)
		assert.Equal(t, "held", next(t, got))
	})
}

// contract tests the behaviour that the roles rely on, which every transport must have.
func contract(t *testing.T, transport rpc.Transport) {
	t.Run("an unroutable message is noticed", func(t *testing.T) {
		require.ErrorIs(t, transport.Publish(t.Context(), "nowhere", []byte("x"), testTimeout), rpc.ErrUnroutable)
	})

	t.Run("routable and unroutable messages are told apart when they overlap", func(t *testing.T) {
		consume(t, transport, rpc.Queue{Name: t.Name()})
		var publishers sync.WaitGroup
		for range 100 {
			publishers.Go(func() { assert.NoError(t, transport.Publish(t.Context(), t.Name(), nil, testTimeout)) })
			publishers.Go(func() {
				assert.ErrorIs(t, transport.Publish(t.Context(), "nowhere", nil, testTimeout), rpc.ErrUnroutable)
			})
		}
		publishers.Wait()
	})

	t.Run("a shared queue keeps messages for its consumer's return, until they expire", func(t *testing.T) {
		_, stop := consume(t, transport, rpc.Queue{Name: t.Name()})
		stop()
		require.NoError(t, transport.Publish(t.Context(), t.Name(), []byte("expired"), time.Millisecond))
		publish(t, transport, t.Name(), "kept")
		time.Sleep(50 * time.Millisecond)
		got, _ := consume(t, transport, rpc.Queue{Name: t.Name()})
		assert.Equal(t, "kept", next(t, got))
	})

	t.Run("a private queue goes with its consumer", func(t *testing.T) {
		_, stop := consume(t, transport, rpc.Queue{Name: t.Name(), Private: true})
		stop()
		require.ErrorIs(t, transport.Publish(t.Context(), t.Name(), nil, testTimeout), rpc.ErrUnroutable)
	})

	t.Run("each call reaches one server and gets its own reply", func(t *testing.T) {
		var handled atomic.Int64
		for range 2 {
			serve(t, transport, func(ctx context.Context, text string) (string, error) {
				handled.Add(1)
				return text + " " + requestid.From(ctx), nil
			})
		}
		caller := node(t, transport)
		var callers sync.WaitGroup
		for i := range 50 {
			callers.Go(func() {
				reply, err := rpc.Call(requestid.With(t.Context(), fmt.Sprint("req-", i)), caller, t.Name(), echo, "привет 🚢")
				assert.NoError(t, err)
				assert.Equal(t, fmt.Sprint("привет 🚢 req-", i), reply)
			})
		}
		callers.Wait()
		assert.EqualValues(t, 50, handled.Load())
	})

	t.Run("a fault arrives whole, and other errors are hidden from owners", func(t *testing.T) {
		refusal := fault.New(fault.Conflict, "busy").WithDetail("busy on host2")
		serve(t, transport, func(_ context.Context, text string) (string, error) {
			if text == "refuse" {
				return "", refusal
			}
			return "", errors.New("dial 10.0.0.7: refused")
		})
		caller := node(t, transport)
		publish(t, transport, t.Name(), "not JSON, and no harm")
		_, err := rpc.Call(t.Context(), caller, t.Name(), echo, "refuse")
		assert.Equal(t, refusal, fault.From(err))

		_, err = rpc.Call(t.Context(), caller, t.Name(), echo, "break")
		assert.Contains(t, fault.From(err).For(true), "10.0.0.7")
		assert.NotContains(t, fault.From(err).For(false), "10.0.0.7")

		_, err = rpc.Call(t.Context(), caller, t.Name(), wire.Method[string, string]("newer"), "")
		assert.ErrorContains(t, err, `does not know method "newer"`)
	})

	t.Run("a call that is lost with the process that took it is answered by the next", func(t *testing.T) {
		const method wire.Method[string, string] = "echo"
		var nodes [2]*rpc.Node
		for i := range nodes {
			var err error
			nodes[i], err = rpc.NewNode(t.Context(), transport, 10*time.Second, discardLog)
			require.NoError(t, err)
			defer nodes[i].Close()
		}
		taken, die := consume(t, transport, rpc.Queue{Name: t.Name()})
		rpc.Handle(nodes[1], method, func(_ context.Context, text string) (string, error) { return text, nil })
		go func() {
			<-taken
			die()
			assert.NoError(t, nodes[1].Serve(t.Context(), t.Name()))
		}()
		reply, err := rpc.Call(t.Context(), nodes[0], t.Name(), method, "hello")
		require.NoError(t, err)
		assert.Equal(t, "hello", reply)
	})

	t.Run("a call that nobody answers is Unavailable", func(t *testing.T) {
		caller := node(t, transport)
		_, err := rpc.Call(t.Context(), caller, "nowhere", echo, "")
		assert.True(t, fault.Is(err, fault.Unavailable), err)

		consume(t, transport, rpc.Queue{Name: t.Name()})
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		_, err = rpc.Call(ctx, caller, t.Name(), echo, "")
		assert.True(t, fault.Is(err, fault.Unavailable), err)
	})
}

func dial(t *testing.T, urls ...string) rpc.Transport {
	t.Helper()
	transport, err := rpc.DialRabbit(t.Context(), config.Bus{TransportURL: urls}, discardLog)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, transport.Close()) })
	return transport
}

func node(t *testing.T, transport rpc.Transport) *rpc.Node {
	t.Helper()
	n, err := rpc.NewNode(t.Context(), transport, testTimeout, discardLog)
	require.NoError(t, err)
	t.Cleanup(n.Close)
	return n
}

func serve(t *testing.T, transport rpc.Transport, fn func(context.Context, string) (string, error)) {
	t.Helper()
	server := node(t, transport)
	rpc.Handle(server, echo, fn)
	require.NoError(t, server.Serve(t.Context(), t.Name()))
}

func consume(t *testing.T, transport rpc.Transport, queue rpc.Queue) (<-chan string, func()) {
	t.Helper()
	got := make(chan string, 1000)
	stop, err := transport.Consume(t.Context(), queue, func(d rpc.Delivery) { got <- string(d.Body) })
	require.NoError(t, err)
	t.Cleanup(stop)
	return got, stop
}

func publish(t *testing.T, transport rpc.Transport, queue, text string) {
	t.Helper()
	require.NoError(t, transport.Publish(t.Context(), queue, []byte(text), testTimeout))
}

func next(t *testing.T, got <-chan string) string {
	t.Helper()
	select {
	case text := <-got:
		return text
	case <-time.After(testTimeout):
		require.FailNow(t, "no message arrived")
		return ""
	}
}

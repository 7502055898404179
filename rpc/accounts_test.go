package rpc_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/rpc"
	"github.com/ferry/ferry/test/services"
)

// checkHostAccounts checks that a host's account, with the permissions of docs/deploy.md, is refused
// everything that it must not do.
func checkHostAccounts(t *testing.T, broker *services.RabbitMQ) {
	const own, url = `^ferry\.compute\.host1(/.*)?$`, "amqp://ferry-host-host1:pw@"
	broker.Control(t, "eval", `rabbit_auth_backend_internal:add_user(<<"ferry-host-host1">>, <<"pw">>, <<"test">>),
		rabbit_auth_backend_internal:set_permissions(<<"ferry-host-host1">>, <<"/">>, `+
		fmt.Sprintf(`<<%q>>, <<"^ferry\\.upstream$">>, <<%[1]q>>, <<"test">>).`, own))
	controllers, ctx := dial(t, broker.URL()), t.Context()
	conductor, handled := node(t, controllers), make(chan string, 10)
	rpc.HandleAction(conductor, wire.ReportHost, func(_ context.Context, r wire.HostReport) error {
		handled <- r.Name
		return nil
	})
	rpc.HandleAction(conductor, wire.DeleteServer, func(context.Context, wire.ServerRequest) error {
		handled <- "a delete"
		return nil
	})
	require.NoError(t, conductor.Serve(ctx, wire.ConductorQueue))
	atHost2, _ := consume(t, controllers, rpc.Queue{Name: wire.AgentQueue("host2")})
	hosts := dial(t, url+broker.Address+"/")
	agent := node(t, hosts)
	rpc.Handle(agent, echo, func(_ context.Context, text string) (string, error) { return text, nil })
	require.NoError(t, agent.Serve(ctx, wire.AgentQueue("host1")))

	// requireOnlyOwnReport sends a valid report and requires that it is the next message handled. The queue
	// keeps its order, so this shows that nothing else got through.
	requireOnlyOwnReport := func() {
		t.Helper()
		_, err := rpc.Call(ctx, agent, wire.ConductorQueue, wire.ReportHost, wire.HostReport{Name: "host1"})
		require.NoError(t, err)
		require.Equal(t, "host1", next(t, handled))
		require.Empty(t, handled)
	}
	requireOnlyOwnReport()
	answer, err := rpc.Call(ctx, conductor, wire.AgentQueue("host1"), echo, "hello")
	require.NoError(t, err)
	assert.Equal(t, "hello", answer)

	_, err = rpc.Call(ctx, agent, wire.ConductorQueue, wire.ReportHost, wire.HostReport{Name: "host2"})
	assert.True(t, fault.Is(err, fault.Forbidden), err)
	_, err = rpc.Call(ctx, agent, wire.ConductorQueue, wire.DeleteServer, wire.ServerRequest{})
	assert.True(t, fault.Is(err, fault.Forbidden), err)
	require.ErrorIs(t, hosts.Publish(ctx, wire.AgentQueue("host2"), []byte("an order"), testTimeout), rpc.ErrUnroutable)
	_, err = hosts.Consume(ctx, rpc.Queue{Name: wire.AgentQueue("host2")}, func(rpc.Delivery) {})
	require.ErrorContains(t, err, "ACCESS_REFUSED")

	// The host cannot answer a call to another host, even if it knows the call's id.
	answers := make(chan string, 1)
	go func() {
		answer, _ := rpc.Call(ctx, conductor, wire.AgentQueue("host2"), echo, "")
		answers <- answer
	}()
	var asked struct {
		ID string `json:"call_id"`
	}
	require.NoError(t, json.Unmarshal([]byte(next(t, atHost2)), &asked))
	publish(t, hosts, conductor.Address(), `{"call_id": "`+asked.ID+`", "body": "from host1"}`)
	publish(t, controllers, conductor.Address(), `{"call_id": "`+asked.ID+`", "body": "from host2"}`)
	assert.Equal(t, "from host2", next(t, answers))

	conn, err := amqp.Dial(url + broker.Address + "/")
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	const deletion = `{"v": 1, "method": "` + string(wire.DeleteServer) + `", "body": {}}`
	for _, attempt := range []struct {
		exchange, user string
		taken          bool
	}{{"ferry.upstream", "", true}, {"ferry.upstream", "guest", false}, {"", "ferry-host-host1", false}} {
		channel, err := conn.Channel()
		require.NoError(t, err)
		require.NoError(t, channel.Confirm(false))
		confirm, err := channel.PublishWithDeferredConfirm(attempt.exchange, wire.ConductorQueue,
			false, false, amqp.Publishing{UserId: attempt.user, Body: []byte(deletion)})
		require.NoError(t, err)
		assert.Equal(t, attempt.taken, confirm.Wait(), attempt)
		requireOnlyOwnReport()
	}

	// A controller's message keeps its user_id when it expires in the host's queue and is dead-lettered
	// upstream.
	channel, err := conn.Channel()
	require.NoError(t, err)
	relay := wire.HostPrivatePrefix("host1") + "relay"
	_, err = channel.QueueDeclare(relay, false, false, false, false, amqp.Table{
		"x-message-ttl": 0, "x-dead-letter-exchange": "ferry.upstream", "x-dead-letter-routing-key": wire.ConductorQueue,
	})
	require.NoError(t, err)
	publish(t, controllers, relay, deletion)
	requireOnlyOwnReport()
	requireOnlyOwnReport()
}

func TestABadBrokerURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, url := range []string{
		"rabbit://u:hunter2@127.0.0.1/", "amqp://u:hunter2%@127.0.0.1/",
		"amqp://u:1/hunter2@127.0.0.1/", "amqp://u:1#hunter2@127.0.0.1/",
	} {
		_, err := rpc.CheckRabbit(config.Bus{TransportURL: config.URLs{url}})
		require.ErrorContains(t, err, "must look like", url)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

package ferry

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/wire"
)

const (
	defaultParallel    = 2
	defaultLifeTimeout = 5 * time.Minute
	maxAtOnce          = 1000
	maxLifeTimeout     = 24 * time.Hour
)

func decodeUpkeep(r *rest.Request) (wire.UpkeepRequest, error) {
	asked, err := rest.Decode[client.HostRequest](r)
	life, lifeErr := parseSign(asked.Life)
	life.Digest = asked.LifeSHA256
	t := cloud.UpkeepTerms{
		Kind: cloud.UpkeepKind(asked.Kind), Target: asked.Target, TargetKind: asked.TargetType, Parallel: cmp.Or(asked.Parallel, defaultParallel),
		Life: life, LifeTimeout: cmp.Or(time.Duration(asked.LifeTimeoutSeconds*float64(time.Second)), defaultLifeTimeout),
		Partial: asked.Partial, ConfirmPending: asked.ConfirmPending, Return: asked.Return,
		Script: asked.Script, Reboot: asked.Reboot, Check: asked.Check, MaxUnavailable: asked.MaxUnavailable, StopBy: asked.StopBy,
		ScriptDigest: asked.ScriptSHA256, CheckDigest: asked.CheckSHA256,
	}
	return wire.UpkeepRequest{Caller: r.Caller, Terms: t}, cmp.Or(err, lifeErr, checkTerms(t), requireRights(r, t))
}

func decodeSteering(r *rest.Request, u *db.Upkeep, wish cloud.UpkeepState) (steering wire.Steering, err error) {
	var how client.Resumption
	if r.ContentLength != 0 {
		how, err = rest.Decode[client.Resumption](r)
	}
	steering = wire.Steering{Caller: r.Caller, ID: u.UUID, Wish: wish, StopBy: how.StopBy, Script: how.Script, Check: how.Check}
	if err != nil || wish != cloud.UpkeepRunning && how == (client.Resumption{}) {
		return steering, err
	} else if wish != cloud.UpkeepRunning {
		return steering, rest.Invalid("script", "only a resume takes script, check, life and stop_by")
	}
	terms := u.Terms
	terms.Script, terms.Check, terms.StopBy = cmp.Or(how.Script, terms.Script), cmp.Or(how.Check, terms.Check), cmp.Or(how.StopBy, terms.StopBy)
	if how.Life != "" {
		terms.Life, err = parseSign(how.Life)
		steering.Life = &terms.Life
	}
	return steering, cmp.Or(requireRights(r, u.Terms), requireRights(r, terms), err, checkTerms(terms))
}

func checkTerms(t cloud.UpkeepTerms) error {
	maintains := t.Kind == cloud.Maintain
	switch {
	case !maintains && t.Kind != cloud.Drain && t.Kind != cloud.Restore:
		return rest.Invalid("kind", "it must be drain, restore or maintain")
	case t.Target == "":
		return rest.Invalid("target", "it must name the hosts")
	case t.Parallel < 1 || t.Parallel > maxAtOnce:
		return rest.Invalid("parallel", "it must be from 1 to 1000")
	case t.MaxUnavailable < 0 || t.MaxUnavailable > maxAtOnce:
		return rest.Invalid("max_unavailable", "it must be from 1 to 1000")
	case t.LifeTimeout <= 0 || t.LifeTimeout > maxLifeTimeout:
		return rest.Invalid("life_timeout_seconds", "it must be above 0, and at most a day")
	case t.Return && t.Kind != cloud.Restore:
		return rest.Invalid("return", "only a restore takes it")
	case t.ConfirmPending && t.Kind == cloud.Restore:
		return rest.Invalid("confirm_pending", "a restore does not take it")
	case maintains && t.Script == "" && !t.Reboot:
		return rest.Invalid("script", "a maintenance needs a script, a reboot or both")
	case !maintains && (t.Script+t.Check+t.TargetKind != "" || t.Reboot || t.MaxUnavailable != 0 || t.StopBy != nil):
		return rest.Invalid("kind", "script, reboot, check, max_unavailable, stop_by and target_type are only for a maintenance")
	case t.Script == "" && t.ScriptDigest != "", t.Check == "" && t.CheckDigest != "", t.Life.Script == "" && t.Life.Digest != "":
		return rest.Invalid("script_sha256", "it, check_sha256 and life_sha256 go only with their scripts")
	}
	return nil
}

// requireRights asks for the right to run commands on hosts, if the terms do.
func requireRights(r *rest.Request, t cloud.UpkeepTerms) error {
	if t.Kind == cloud.Maintain || t.Script+t.Check != "" || t.Life.Kind == cloud.SignScript {
		return r.Require(rest.Fleet)
	}
	return nil
}

func parseSign(text string) (cloud.Sign, error) {
	kind, argument, hasArgument := strings.Cut(cmp.Or(text, string(cloud.SignDisk)), ":")
	sign := cloud.Sign{Kind: cloud.SignKind(kind)}
	switch port, err := strconv.ParseUint(argument, 10, 16); {
	case (sign.Kind == cloud.SignDisk || sign.Kind == cloud.SignAgent) && !hasArgument:
	case sign.Kind == cloud.SignTCP && err == nil && port > 0:
		sign.Port = uint16(port)
	case sign.Kind == cloud.SignScript && argument != "":
		sign.Script = argument
	default:
		return sign, rest.Invalid("life", "it must be disk, agent, tcp:PORT or script:NAME")
	}
	return sign, nil
}

func viewTerms(t cloud.UpkeepTerms) client.HostRequest {
	life := string(t.Life.Kind)
	if t.Life.Port != 0 {
		life += fmt.Sprint(":", t.Life.Port)
	} else if t.Life.Script != "" {
		life += ":" + t.Life.Script
	}
	return client.HostRequest{
		Kind: string(t.Kind), Target: t.Target, TargetType: t.TargetKind, Parallel: t.Parallel, Life: life, LifeTimeoutSeconds: t.LifeTimeout.Seconds(),
		Partial: t.Partial, ConfirmPending: t.ConfirmPending, Return: t.Return,
		Script: t.Script, Reboot: t.Reboot, Check: t.Check, MaxUnavailable: t.MaxUnavailable, StopBy: t.StopBy,
		ScriptSHA256: t.ScriptDigest, CheckSHA256: t.CheckDigest, LifeSHA256: t.Life.Digest,
	}
}

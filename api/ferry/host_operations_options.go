package ferry

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/db/hostdb"
	"github.com/ferry/ferry/internal/cloud/hostop"
	"github.com/ferry/ferry/internal/wire"
)

const (
	defaultParallel    = 2
	defaultLifeTimeout = 5 * time.Minute
	maxAtOnce          = 1000
	maxLifeTimeout     = 24 * time.Hour
)

func decodeHostOperation(r *rest.Request) (wire.HostOperationRequest, error) {
	asked, err := rest.Decode[client.HostRequest](r)
	life, lifeErr := parseLifeCheck(asked.Life)
	life.Digest = asked.LifeSHA256
	t := hostop.Options{
		Kind:           hostop.Kind(asked.Kind),
		Target:         asked.Target,
		TargetKind:     asked.TargetType,
		Parallel:       cmp.Or(asked.Parallel, defaultParallel),
		Life:           life,
		LifeTimeout:    cmp.Or(time.Duration(asked.LifeTimeoutSeconds*float64(time.Second)), defaultLifeTimeout),
		Partial:        asked.Partial,
		ConfirmPending: asked.ConfirmPending,
		Return:         asked.Return,
		Script:         asked.Script,
		Reboot:         asked.Reboot,
		Check:          asked.Check,
		MaxUnavailable: asked.MaxUnavailable,
		StopBy:         asked.StopBy,
		ScriptDigest:   asked.ScriptSHA256,
		CheckDigest:    asked.CheckSHA256,
	}
	return wire.HostOperationRequest{Caller: r.Caller, Options: t}, cmp.Or(err,
		lifeErr, checkOptions(t), requireRights(r, t))
}

func decodeChange(
	r *rest.Request, u *hostdb.Operation, wish hostop.State,
) (steering wire.HostOperationChange, err error) {
	var how client.ResumeOptions
	if r.ContentLength != 0 {
		how, err = rest.Decode[client.ResumeOptions](r)
	}
	steering = wire.HostOperationChange{
		Caller: r.Caller, ID: u.UUID, State: wish, StopBy: how.StopBy, Script: how.Script, Check: how.Check,
	}
	if err != nil || wish != hostop.Running && how == (client.ResumeOptions{}) {
		return steering, err
	} else if wish != hostop.Running {
		return steering, rest.Invalid("script", "only a resume takes script, check, life and stop_by")
	}
	options := u.Options
	options.Script, options.Check, options.StopBy = cmp.Or(how.Script,
		options.Script), cmp.Or(how.Check, options.Check), cmp.Or(how.StopBy, options.StopBy)
	if how.Life != "" {
		options.Life, err = parseLifeCheck(how.Life)
		steering.Life = &options.Life
	}
	return steering, cmp.Or(requireRights(r, u.Options), requireRights(r, options), err, checkOptions(options))
}

func checkOptions(t hostop.Options) error {
	maintains := t.Kind == hostop.Maintain
	switch {
	case !maintains && t.Kind != hostop.Drain && t.Kind != hostop.Restore:
		return rest.Invalid("kind", "it must be drain, restore or maintain")
	case t.Target == "":
		return rest.Invalid("target", "it must name the hosts")
	case t.Parallel < 1 || t.Parallel > maxAtOnce:
		return rest.Invalid("parallel", "it must be from 1 to 1000")
	case t.MaxUnavailable < 0 || t.MaxUnavailable > maxAtOnce:
		return rest.Invalid("max_unavailable", "it must be from 1 to 1000")
	case t.LifeTimeout <= 0 || t.LifeTimeout > maxLifeTimeout:
		return rest.Invalid("life_timeout_seconds", "it must be above 0, and at most a day")
	case t.Return && t.Kind != hostop.Restore:
		return rest.Invalid("return", "only a restore takes it")
	case t.ConfirmPending && t.Kind == hostop.Restore:
		return rest.Invalid("confirm_pending", "a restore does not take it")
	case maintains && t.Script == "" && !t.Reboot:
		return rest.Invalid("script", "a maintenance needs a script, a reboot or both")
	case !maintains && (t.Script+t.Check+t.TargetKind != "" || t.Reboot || t.MaxUnavailable != 0 || t.StopBy != nil):
		return rest.Invalid("kind",
			"script, reboot, check, max_unavailable, stop_by and target_type are only for a maintenance")
	case t.Script == "" && t.ScriptDigest != "", t.Check == "" && t.CheckDigest != "",
		t.Life.Script == "" && t.Life.Digest != "":
		return rest.Invalid("script_sha256", "it, check_sha256 and life_sha256 go only with their scripts")
	}
	return nil
}

// requireRights asks for the right to run commands on hosts, if the terms do.
func requireRights(r *rest.Request, t hostop.Options) error {
	if t.Kind == hostop.Maintain || t.Script+t.Check != "" || t.Life.Kind == hostop.LifeByScript {
		return r.Require(rest.Fleet)
	}
	return nil
}

func parseLifeCheck(text string) (hostop.LifeCheck, error) {
	kind, argument, hasArgument := strings.Cut(cmp.Or(text, string(hostop.LifeByDisk)), ":")
	sign := hostop.LifeCheck{Kind: hostop.LifeCheckKind(kind)}
	switch port, err := strconv.ParseUint(argument, 10, 16); {
	case (sign.Kind == hostop.LifeByDisk || sign.Kind == hostop.LifeByAgent) && !hasArgument:
	case sign.Kind == hostop.LifeByTCP && err == nil && port > 0:
		sign.Port = uint16(port)
	case sign.Kind == hostop.LifeByScript && argument != "":
		sign.Script = argument
	default:
		return sign, rest.Invalid("life", "it must be disk, agent, tcp:PORT or script:NAME")
	}
	return sign, nil
}

func viewOptions(t hostop.Options) client.HostRequest {
	life := string(t.Life.Kind)
	if t.Life.Port != 0 {
		life += fmt.Sprint(":", t.Life.Port)
	} else if t.Life.Script != "" {
		life += ":" + t.Life.Script
	}
	return client.HostRequest{
		Kind:               string(t.Kind),
		Target:             t.Target,
		TargetType:         t.TargetKind,
		Parallel:           t.Parallel,
		Life:               life,
		LifeTimeoutSeconds: t.LifeTimeout.Seconds(),
		Partial:            t.Partial,
		ConfirmPending:     t.ConfirmPending,
		Return:             t.Return,
		Script:             t.Script,
		Reboot:             t.Reboot,
		Check:              t.Check,
		MaxUnavailable:     t.MaxUnavailable,
		StopBy:             t.StopBy,
		ScriptSHA256:       t.ScriptDigest,
		CheckSHA256:        t.CheckDigest,
		LifeSHA256:         t.Life.Digest,
	}
}

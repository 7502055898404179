package ferry

import (
	"cmp"
	"fmt"
	"slices"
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
	maxParallel        = 1000
	maxLifeTimeout     = 24 * time.Hour
)

func decodeHostOperation(r *rest.Request) (wire.HostOperationRequest, error) {
	body, err := rest.Decode[client.HostRequest](r)
	life, lifeErr := parseLifeCheck(body.Life)
	life.Digest = body.LifeSHA256
	opts := hostop.Options{
		Kind:           hostop.Kind(body.Kind),
		Target:         body.Target,
		TargetKind:     body.TargetType,
		Mode:           cmp.Or(hostop.Mode(body.Mode), hostop.ModeAuto),
		Parallel:       cmp.Or(body.Parallel, defaultParallel),
		Life:           life,
		LifeTimeout:    cmp.Or(time.Duration(body.LifeTimeoutSeconds*float64(time.Second)), defaultLifeTimeout),
		Partial:        body.Partial,
		ConfirmPending: body.ConfirmPending,
		Return:         body.Return,
		Script:         body.Script,
		Reboot:         body.Reboot,
		Check:          body.Check,
		MaxUnavailable: body.MaxUnavailable,
		StopBy:         body.StopBy,
		ScriptDigest:   body.ScriptSHA256,
		CheckDigest:    body.CheckSHA256,
	}
	err = cmp.Or(err, lifeErr, checkOptions(opts), requireFleetRole(r, opts))
	return wire.HostOperationRequest{Caller: r.Caller, Options: opts}, err
}

func decodeChange(
	r *rest.Request, op *hostdb.Operation, state hostop.State,
) (change wire.HostOperationChange, err error) {
	var resume client.ResumeOptions
	if r.ContentLength != 0 {
		resume, err = rest.Decode[client.ResumeOptions](r)
	}
	change = wire.HostOperationChange{
		Caller: r.Caller, ID: op.UUID, State: state, StopBy: resume.StopBy, Script: resume.Script, Check: resume.Check,
	}
	if err != nil || state != hostop.Running && resume == (client.ResumeOptions{}) {
		return change, err
	} else if state != hostop.Running {
		return change, rest.Invalid("script", "only a resume takes script, check, life and stop_by")
	}
	options := op.Options
	options.Script = cmp.Or(resume.Script, options.Script)
	options.Check = cmp.Or(resume.Check, options.Check)
	options.StopBy = cmp.Or(resume.StopBy, options.StopBy)
	if resume.Life != "" {
		options.Life, err = parseLifeCheck(resume.Life)
		change.Life = &options.Life
	}
	return change, cmp.Or(requireFleetRole(r, op.Options), requireFleetRole(r, options), err, checkOptions(options))
}

func checkOptions(opts hostop.Options) error {
	isMaintenance := opts.Kind == hostop.Maintain
	hasMaintenanceOptions := opts.Script+opts.Check+opts.TargetKind != "" || opts.Reboot ||
		opts.MaxUnavailable != 0 || opts.StopBy != nil
	switch {
	case !isMaintenance && opts.Kind != hostop.Drain && opts.Kind != hostop.Restore:
		return rest.Invalid("kind", "it must be drain, restore or maintain")
	case opts.Target == "":
		return rest.Invalid("target", "it must name the hosts")
	case !slices.Contains([]hostop.Mode{"", hostop.ModeAuto, hostop.ModeLive, hostop.ModeCold}, opts.Mode):
		return rest.Invalid("mode", "it must be auto, live or cold")
	case opts.Mode == hostop.ModeLive && opts.Life.Kind != hostop.LifeByDisk:
		return rest.Invalid("life", "it checks guests that restart, and in the mode live none does")
	case opts.Parallel < 1 || opts.Parallel > maxParallel:
		return rest.Invalid("parallel", "it must be from 1 to 1000")
	case opts.MaxUnavailable < 0 || opts.MaxUnavailable > maxParallel:
		return rest.Invalid("max_unavailable", "it must be from 1 to 1000")
	case opts.LifeTimeout <= 0 || opts.LifeTimeout > maxLifeTimeout:
		return rest.Invalid("life_timeout_seconds", "it must be above 0, and at most a day")
	case opts.Return && opts.Kind != hostop.Restore:
		return rest.Invalid("return", "only a restore takes it")
	case opts.ConfirmPending && opts.Kind == hostop.Restore:
		return rest.Invalid("confirm_pending", "a restore does not take it")
	case isMaintenance && opts.Script == "" && !opts.Reboot:
		return rest.Invalid("script", "a maintenance needs a script, a reboot or both")
	case !isMaintenance && hasMaintenanceOptions:
		return rest.Invalid("kind",
			"script, reboot, check, max_unavailable, stop_by and target_type are only for a maintenance")
	case opts.Script == "" && opts.ScriptDigest != "", opts.Check == "" && opts.CheckDigest != "",
		opts.Life.Script == "" && opts.Life.Digest != "":
		return rest.Invalid("script_sha256", "it, check_sha256 and life_sha256 go only with their scripts")
	}
	return nil
}

// requireFleetRole requires the fleet role if the options run commands on hosts.
func requireFleetRole(r *rest.Request, opts hostop.Options) error {
	if opts.Kind == hostop.Maintain || opts.Script+opts.Check != "" || opts.Life.Kind == hostop.LifeByScript {
		return r.Require(rest.Fleet)
	}
	return nil
}

func parseLifeCheck(text string) (hostop.LifeCheck, error) {
	kind, argument, hasArgument := strings.Cut(cmp.Or(text, string(hostop.LifeByDisk)), ":")
	check := hostop.LifeCheck{Kind: hostop.LifeCheckKind(kind)}
	port, err := strconv.ParseUint(argument, 10, 16)
	switch {
	case (check.Kind == hostop.LifeByDisk || check.Kind == hostop.LifeByAgent) && !hasArgument:
	case check.Kind == hostop.LifeByTCP && err == nil && port > 0:
		check.Port = uint16(port)
	case check.Kind == hostop.LifeByScript && argument != "":
		check.Script = argument
	default:
		return check, rest.Invalid("life", "it must be disk, agent, tcp:PORT or script:NAME")
	}
	return check, nil
}

func viewOptions(opts hostop.Options) client.HostRequest {
	life := string(opts.Life.Kind)
	if opts.Life.Port != 0 {
		life += fmt.Sprint(":", opts.Life.Port)
	} else if opts.Life.Script != "" {
		life += ":" + opts.Life.Script
	}
	return client.HostRequest{
		Kind:               string(opts.Kind),
		Target:             opts.Target,
		TargetType:         opts.TargetKind,
		Mode:               string(cmp.Or(opts.Mode, hostop.ModeCold)),
		Parallel:           opts.Parallel,
		Life:               life,
		LifeTimeoutSeconds: opts.LifeTimeout.Seconds(),
		Partial:            opts.Partial,
		ConfirmPending:     opts.ConfirmPending,
		Return:             opts.Return,
		Script:             opts.Script,
		Reboot:             opts.Reboot,
		Check:              opts.Check,
		MaxUnavailable:     opts.MaxUnavailable,
		StopBy:             opts.StopBy,
		ScriptSHA256:       opts.ScriptDigest,
		CheckSHA256:        opts.CheckDigest,
		LifeSHA256:         opts.Life.Digest,
	}
}

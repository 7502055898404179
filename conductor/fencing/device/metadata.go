package device

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ferry/ferry/internal/config"
)

// metadata is how an agent describes itself.
type metadata struct {
	Parameters []struct {
		Name    string `xml:"name,attr"`
		Content struct {
			Type    string `xml:"type,attr"`
			Default string `xml:"default,attr"`
		} `xml:"content"`
	} `xml:"parameters>parameter"`
	Actions []agentAction `xml:"actions>action"`
}

type agentAction struct {
	Name string `xml:"name,attr"`
	// Automatic is "1" on the action "on" of an agent that cuts a host off from its storage or its network.
	Automatic string `xml:"automatic,attr"`
}

// agentVersion changes when an agent's package is upgraded.
type agentVersion struct {
	path     string
	modified time.Time
}

func (d Device) describe(ctx context.Context) (described metadata, err error) {
	info, err := os.Stat(d.program())
	if err != nil {
		return described, fmt.Errorf("its agent is not installed (Debian has it in fence-agents): %w", err)
	}
	version := agentVersion{d.program(), info.ModTime()}
	if known, ok := d.catalog.described.Load(version); ok {
		return known.(metadata), nil
	}
	result, err := d.execute(ctx, invocation{input: options{}.input("metadata")})
	if err != nil {
		return described, err
	} else if result.code != 0 || xml.Unmarshal([]byte(result.stdout), &described) != nil {
		return described, d.failure("metadata", result)
	}
	d.catalog.described.Store(version, described)
	return described, nil
}

// prepare checks the device against its agent's metadata, since an agent ignores an option that it does not
// know. It also keeps secrets from the agents that would put them on another program's command line.
func (d Device) prepare(described metadata, action string) (invocation, error) {
	var known []string
	d.options = maps.Clone(d.options)
	for _, parameter := range described.Parameters {
		name := strings.ReplaceAll(parameter.Name, "-", "_")
		known = append(known, name)
		// Some agents take a switch such as ssl_insecure for true whenever it is given.
		if c := parameter.Content; c.Type == "boolean" && isFalse(cmp.Or(c.Default, "0")) && isFalse(d.options[name]) {
			delete(d.options, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.options)) {
		if !slices.Contains(known, name) {
			return invocation{}, fmt.Errorf("%s has no option %s; %s", d.Agent, name, config.Suggest(name, known))
		}
	}
	switch {
	case slices.ContainsFunc(described.Actions, func(a agentAction) bool { return a.Automatic == "1" }):
		return invocation{}, fmt.Errorf("%s cuts no power, so the host's guests would go on running", d.Agent)
	case !slices.ContainsFunc(described.Actions, func(a agentAction) bool { return a.Name == "status" }):
		return invocation{}, fmt.Errorf("%s has no action status, so it cannot confirm a fence", d.Agent)
	case slices.Contains(known, "ipmitool_path"):
		return d.prepareIPMI(action)
	case slices.Contains(known, "snmp_version") && len(d.options.secrets()) > 0:
		return invocation{}, errors.New("an SNMP agent would put its secrets on the command line of snmpget; " +
			"use SNMP version 3, with defAuthPassphrase and defPrivPassphrase in snmp.conf")
	}
	return invocation{input: d.options.input(action)}, nil
}

func isFalse(text string) bool {
	return slices.Contains([]string{"0", "no", "off", "false"}, strings.ToLower(text))
}

// prepareIPMI passes the password in the environment, because the agent would give it to ipmitool as -P. The
// agent appends ipmitool_timeout to that command unquoted, after an empty -P, so -E can follow and override it.
func (d Device) prepareIPMI(action string) (invocation, error) {
	rest := maps.Clone(d.options)
	password := cmp.Or(rest["password"], rest["passwd"])
	delete(rest, "password")
	delete(rest, "passwd")
	if len(rest.secrets()) > 0 {
		return invocation{}, fmt.Errorf("%s would put hexadecimal_kg on the command line of ipmitool", d.Agent)
	} else if password == "" {
		return invocation{input: rest.input(action)}, nil
	}
	rest["ipmitool_timeout"] = cmp.Or(rest["ipmitool_timeout"], "2") + " -E"
	return invocation{input: rest.input(action), env: []string{"IPMI_PASSWORD=" + password}}, nil
}

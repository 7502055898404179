package ovs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Chassis is what a switch's database says about OVN.
type Chassis struct {
	// Name is the system-id, by which OVN knows the host.
	Name string
	// Southbound lists the addresses of OVN's southbound database. With none, the switch is not a chassis.
	Southbound []string
	// TunnelType and TunnelAddress are ovn-encap-type and ovn-encap-ip.
	TunnelType, TunnelAddress string
	// Bridge is the one that ovn-controller programs.
	Bridge string
	// Mappings gives the bridge of each provider network.
	Mappings map[string]string
	Gateway  bool
	// Bridges holds all the switch's bridges, by name.
	Bridges map[string]Bridge
}

// Bridge is a bridge of Open vSwitch.
type Bridge struct {
	// Secure means that it forwards nothing that its controller has not allowed.
	Secure    bool
	Userspace bool
}

// ReadChassis runs ovs-vsctl once.
func (s Switch) ReadChassis(ctx context.Context) (Chassis, error) {
	output, err := s.Vsctl(ctx, "--format=json", "--", "--columns=external_ids", "list", "Open_vSwitch",
		"--", "--columns=name,fail_mode,datapath_type", "list", "Bridge")
	if err != nil {
		return Chassis{}, err
	}
	return parseChassis(output)
}

func parseChassis(output string) (Chassis, error) {
	// A map comes as ["map", [[key, value], ...]], and an optional string that is not set as ["set", []].
	var root struct{ Data [][1][2]json.RawMessage }
	var bridges struct{ Data [][3]json.RawMessage }
	var pairs [][2]string
	tables := json.NewDecoder(strings.NewReader(output))
	err := cmp.Or(tables.Decode(&root), tables.Decode(&bridges))
	for _, row := range root.Data {
		err = errors.Join(err, json.Unmarshal(row[0][1], &pairs))
	}
	ids := map[string]string{}
	for _, pair := range pairs {
		ids[pair[0]] = pair[1]
	}
	// ovn-controller prefers a setting that ends with its chassis's name.
	setting := func(key string) string { return cmp.Or(ids[key+"-"+ids["system-id"]], ids[key]) }
	list := func(key string) []string {
		return strings.FieldsFunc(setting(key), func(r rune) bool { return r == ',' })
	}
	c := Chassis{
		Name: ids["system-id"], Southbound: list("ovn-remote"), Bridge: cmp.Or(setting("ovn-bridge"), IntegrationBridge),
		TunnelType: setting("ovn-encap-type"), TunnelAddress: setting("ovn-encap-ip"),
		Gateway:  slices.Contains(list("ovn-cms-options"), "enable-chassis-as-gw"),
		Mappings: map[string]string{}, Bridges: map[string]Bridge{},
	}
	for _, mapping := range list("ovn-bridge-mappings") {
		network, bridge, _ := strings.Cut(mapping, ":")
		c.Mappings[network] = bridge
	}
	for _, row := range bridges.Data {
		var name string
		err = errors.Join(err, json.Unmarshal(row[0], &name))
		c.Bridges[name] = Bridge{Secure: string(row[1]) == `"secure"`, Userspace: string(row[2]) == `"netdev"`}
	}
	if err != nil {
		return Chassis{}, fmt.Errorf("read the output of ovs-vsctl: %w", err)
	}
	return c, nil
}

// Configured reports whether the switch has been told of an OVN.
func (c Chassis) Configured() bool { return len(c.Southbound) > 0 }

// ControllerRuns reports whether ovn-controller holds the lock on its pid file. It runs no program.
func (s Switch) ControllerRuns() bool {
	file, err := os.Open(filepath.Join(s.controllerDir(), "ovn-controller.pid"))
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	lock := syscall.Flock_t{Type: syscall.F_WRLCK}
	return syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock) == nil && lock.Type != syscall.F_UNLCK
}

func (s Switch) controllerDir() string { return filepath.Join(s.RunDir, "..", "ovn") }

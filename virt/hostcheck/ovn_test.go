package hostcheck

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud/hosttrait"
	"github.com/ferry/ferry/internal/process"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/services"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/ovs"
)

// startSwitch runs a real Open vSwitch and ovn-controller with no devices, so that they need no privileges.
func (r *rig) startSwitch() (vsctl func(args ...string), startController func()) {
	t, dir := r.t, services.TempDir(r.t)
	s := ovs.Switch{RunDir: filepath.Join(dir, "openvswitch")}
	r.cfg.Libvirt.OVSRunDir = s.RunDir
	require.NoError(t, errors.Join(os.Mkdir(s.RunDir, 0o700), os.Mkdir(filepath.Join(dir, "ovn"), 0o700)))
	start := func(program string, args ...string) {
		cmd, err := s.Command(context.Background(), program)
		require.NoError(t, err)
		cmd.Args = append([]string{program, "--verbose=syslog:off"}, args...)
		cmd.Stderr = t.Output()
		child, err := process.Start(cmd)
		require.NoError(t, err)
		t.Cleanup(func() { _ = child.Stop(time.Second) })
	}
	for name, schema := range map[string]string{"db": "openvswitch/vswitch", "sb": "ovn/ovn-sb"} {
		_, err := process.Run(t.Context(), "ovsdb-tool", "create",
			filepath.Join(dir, name), "/usr/share/"+schema+".ovsschema")
		require.NoError(t, err)
		start("ovsdb-server", filepath.Join(dir, name), "--remote=punix:"+name+".sock")
	}
	apitest.Until(t, "the database answers", func() bool {
		_, err := s.Vsctl(t.Context(), "--no-wait", "init")
		_, sbErr := process.Run(t.Context(), "ovn-sbctl", "--db=unix:"+filepath.Join(s.RunDir, "sb.sock"), "init")
		return err == nil && sbErr == nil
	})
	start("ovs-vswitchd", "--pidfile", "--enable-dummy=override", "--disable-system", "--disable-system-route")
	return func(args ...string) {
		_, err := s.Vsctl(t.Context(), args...)
		require.NoError(t, err)
	}, func() { start("ovn-controller", "--pidfile") }
}

func describe(findings []virt.Finding) (text string) {
	for _, f := range findings {
		text += fmt.Sprintf("%s: %s\n", f.Level, f.Detail)
	}
	return text
}

func TestAChassisIsCheckedAndOffersOnlyWhatWorks(t *testing.T) {
	r := newRig(t)
	assert.Contains(t, describe(r.ovn()), "ok: this host is not an OVN chassis")
	vsctl, startController := r.startSwitch()
	watcher := &ovs.Watcher{Switch: ovs.Switch{RunDir: r.cfg.Libvirt.OVSRunDir}}
	becomes := func(findings string, offers ...hosttrait.Trait) {
		t.Helper()
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			assert.Regexp(t, "(?s)^"+findings, describe(r.ovn()))
			assert.ElementsMatch(t, offers, watcher.Offers(context.Background()))
		}, 15*time.Second, 50*time.Millisecond)
	}
	set := func(ids ...string) {
		for _, id := range ids {
			vsctl("set", "Open_vSwitch", ".", "external_ids:"+id)
		}
	}
	becomes("ok: this host is not an OVN chassis")
	southbound := "ovn-remote=unix:" + filepath.Join(watcher.RunDir, "sb.sock")
	set(southbound)
	becomes("problem: the chassis has no name")

	name, public := hosttrait.Chassis.Of("one"), hosttrait.Provider.Of("public")
	set("system-id=one", "ovn-encap-type=vxlan", "ovn-encap-ip=192.0.2.250",
		`ovn-bridge-mappings="public:br-ex,dmz:br-dmz"`)
	vsctl("add-br", "br-ex")
	becomes(
		`problem: ovn-controller is not running.*br-int is missing.*"vxlan".*"192.0.2.250", which no.*"br-dmz" is missing`,
		name,
		public,
	)
	set("ovn-encap-type=geneve", "ovn-encap-ip=127.0.0.1", "ovn-bridge-mappings=public:br-ex",
		`ovn-cms-options="other,enable-chassis-as-gw"`)
	vsctl("add-br", "br-int")
	becomes("problem: ovn-controller is not running[^\n]*\nproblem: br-int is not in secure mode[^\n]*\n$",
		name, public, hosttrait.OfferGateway)
	vsctl("set-fail-mode", "br-int", "secure")
	startController()
	all := []hosttrait.Trait{name, public, hosttrait.OfferGateway, hosttrait.OfferOVN}
	becomes(`ok: the chassis one is connected .*\[public\]`, all...)
	r.bridgeNames = func() ([]string, error) { return nil, nil }
	assert.Contains(t, describe(r.bridges()), "ok: ", "a chassis needs no other bridge")

	r.cfg.Network.PhysicalMTU = 1 << 17
	becomes(`problem: the MTU of lo is \d+ but must be 131072.*MTU of br-ex`, all...)
	r.cfg.Network.PhysicalMTU = 1500
	nothing := "127.0.0.1:" + services.FreePort(t)
	set("ovn-remote=tcp:" + nothing)
	becomes("problem: ovn-controller is not connected to tcp:.*note: .* without TLS", all...)
	set("ovn-remote=ssl:" + nothing)
	key, certificate := writeCertificate(t, "one", -time.Hour)
	vsctl("set-ssl", key, certificate, certificate)
	becomes("problem: ovn-controller is not connected to ssl:.*problem: the certificate .* expired on", all...)

	require.NoError(t, os.Remove(filepath.Join(watcher.RunDir, "db.sock")))
	assert.ElementsMatch(t, all[:3], watcher.Offers(t.Context()), "a switch that is down keeps its ports and routers")
}

func writeCertificate(t *testing.T, name string, left time.Duration) (keyPath, path string) {
	public, key, keyErr := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(left)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	encoded, encodeErr := x509.MarshalPKCS8PrivateKey(key)
	keyPath, path = filepath.Join(t.TempDir(), "key"), filepath.Join(t.TempDir(), "crt")
	require.NoError(t, errors.Join(keyErr, err, encodeErr,
		os.WriteFile(keyPath, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}), 0o600),
		os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o600)))
	return keyPath, path
}

func TestAChassisCertificateAndVersionAreChecked(t *testing.T) {
	key, sound := writeCertificate(t, "one id:7", 2*expiryWarning)
	otherKey, ending := writeCertificate(t, "one", time.Hour)
	assert.Empty(t, checkCertificate(key, sound, sound, "one"))
	assert.Regexp(t, `note: .* is for "one", .*"two"`, describe(checkCertificate(key, sound, sound, "two")))
	assert.Regexp(t, `note: .* expires on`, describe(checkCertificate(otherKey, ending, sound, "one")))
	assert.Regexp(t, `problem: .* does not match`, describe(checkCertificate(otherKey, sound, sound, "one")))
	assert.Regexp(t, `problem: .* holds no certificate`, describe(checkCertificate(key, sound, key, "one")))
	assert.Empty(t, slices.Concat(versionOfOVN("ovn-controller 23.03.1\n"), versionOfOVN("ovn-controller 25.03.0\n")))
	assert.Contains(t, describe(versionOfOVN("ovn-controller 22.09.3\n")), "problem: ovn-controller 22.09 may be too old")
}

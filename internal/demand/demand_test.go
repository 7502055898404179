package demand

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
)

func TestTheDocsHoldTheTable(t *testing.T) {
	const path, mark = "../../docs/demands.md", "-->\n"
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	preface, tables, _ := strings.Cut(string(text), mark)
	if os.Getenv("WRITE_DOCS") != "" {
		tables = Markdown()
		require.NoError(t, os.WriteFile(path, []byte(preface+mark+tables), 0o644))
	}
	assert.Equal(t, Markdown(), tables, "run WRITE_DOCS=1 go test ./internal/demand")
}

func TestNoRowIsHiddenByAnEarlierOne(t *testing.T) {
	for _, place := range []Source{ExtraSpec, ImageProperty, AggregateKey, Hint} {
		for _, r := range table() {
			for _, name := range r.names(place) {
				assert.Equal(t, r.names(place), find(place, strings.ReplaceAll(name, "*", "zz")).names(place), name)
			}
		}
	}
}

func pairs(text string) map[string]string {
	all := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(pair, "=")
		all[key] = value
	}
	return all
}

func TestProcessorsAreLaidOut(t *testing.T) {
	for _, c := range []struct {
		specs, properties string
		want              cloud.Topology
		refusal           string
	}{
		{specs: "team=web"},
		{specs: "hw:cpu_sockets=2", want: cloud.Topology{Sockets: 2, Cores: 4, Threads: 1}},
		{specs: "hw:cpu_threads=2", want: cloud.Topology{Sockets: 4, Cores: 1, Threads: 2}},
		{
			specs:      "hw:cpu_max_sockets=4",
			properties: "hw_cpu_max_sockets=1 hw_cpu_max_cores=4",
			want:       cloud.Topology{Sockets: 1, Cores: 4, Threads: 2},
		},
		{specs: "hw:cpu_sockets=2", properties: "hw_cpu_cores=8", want: cloud.Topology{Sockets: 1, Cores: 8, Threads: 1}},
		{specs: "hw:cpu_cores=3", refusal: "hw:cpu_cores=3"},
	} {
		extras, err := Extras(cloud.Flavor{VCPUs: 8, ExtraSpecs: pairs(c.specs)}, pairs(c.properties), vm.Hardware{})
		if c.refusal != "" {
			require.ErrorContains(t, err, c.refusal)
			continue
		}
		require.NoError(t, err, c.specs)
		assert.Equal(t, c.want, extras.Topology, c.specs)
	}
}

func TestAFlavorAndAnImageMustAgree(t *testing.T) {
	for refusal, given := range map[string][2]string{
		"hw_tpm_version is 1.2":  {"hw:tpm_version=2.0", "hw_tpm_version=1.2"},
		"os_secure_boot is disa": {"os:secure_boot=required", "hw_firmware_type=uefi os_secure_boot=disabled"},
		"machine type q35":       {"", "hw_firmware_type=uefi os_secure_boot=required hw_machine_type=pc"},
		"needs version 2.0":      {"hw:tpm_version=1.2", "hw_tpm_model=tpm-crb"},
	} {
		_, err := Hardware(cloud.Flavor{ExtraSpecs: pairs(given[0])}, pairs(given[1]), nil)
		require.ErrorContains(t, err, refusal)
	}
	require.ErrorContains(t, CheckResize(cloud.Flavor{ExtraSpecs: pairs("hw:tpm_version=2.0")}, vm.Hardware{}),
		"changes neither a TPM")
}

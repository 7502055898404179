package novaconf

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/internal/config"
)

const sample = `[DEFAULT]
my_ip = 192.0.2.11
osapi_compute_listen = $my_ip
transport_url = rabbit://nova:p#%231@mq1:5671,nova:p$$2@mq2:5671//
allow_resize_to_same_host = False
resize_confirm_window = 3600
ram_allocation_ratio = "1.25"
cpu_allocation_ratio = 0.0
initial_cpu_allocation_ratio = 8
reserved_host_memory_mb: 4096
state_path = /var/lib/nova
instances_path = $state_path/instances
; a comment
[database]
connection = mysql+pymysql://nova:s%40cret@db/nova?charset=utf8&ssl_ca=/etc/ca.pem
[oslo_messaging_rabbit]
ssl = yes
[filter_scheduler]
enabled_filters = ComputeFilter, PciPassthroughFilter,
    RamFilter
[Libvirt]
virt_type = lxc
migration_inbound_addr = ${DEFAULT.my_ip}
live_migration_downtime = 300
cpu_mode = custom
cpu_models = Haswell,IvyBridge
[neutron]
password = hunter2
`

func convertText(t *testing.T, text string) (string, error) {
	path := filepath.Join(t.TempDir(), "nova.conf")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	c, err := read(path)
	if err != nil {
		return "", err
	}
	return c.convert()
}

func TestSharedOptionsAreConvertedAndTheRestListed(t *testing.T) {
	document, err := convertText(t, sample)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "ferry.toml")
	require.NoError(t, os.WriteFile(path, []byte(document), 0o600))
	got, err := config.Load(path)
	require.NoError(t, err, document)

	want := config.Default()
	require.NoError(t,
		want.Override("api.listen=192.0.2.11:8774", "transfer.listen=192.0.2.11:8779",
			"transfer.advertise=192.0.2.11", "compute.instances_path=/var/lib/nova/instances",
			"bus.transport_url=amqps://nova:p#%231@mq1:5671/,amqps://nova:p$2@mq2:5671/",
			"database.connection=mysql://nova:s%40cret@db/nova", "database.cafile=/etc/ca.pem",
			"resize.same_host=never", "resize.confirm_window=1h",
			"scheduler.ram_allocation_ratio=1.25", "compute.ram_allocation_ratio=1.25",
			"scheduler.cpu_allocation_ratio=8", "compute.reserved_host_memory_mb=4096",
			"scheduler.enabled_filters=ComputeFilter,RamFilter,AvailabilityZoneFilter,CoreFilter,DiskFilter",
			"live_migration.max_pause_budget=300ms", "libvirt.cpu_mode=custom", "libvirt.cpu_models=Haswell,IvyBridge"))
	assert.Equal(t, want, got)
	assert.Contains(t, document, `Ferry has no filter "PciPassthroughFilter"`)
	assert.True(t, strings.HasSuffix(document, `no such setting.
#   [DEFAULT] cpu_allocation_ratio: it stands for the default
#   [DEFAULT] state_path: each of Ferry's roles has a state_path of its own, which must not be Nova's
#   [libvirt] virt_type: libvirt.virt_type is "lxc", but must be one of: auto, kvm, qemu
#   [neutron] password
`), document)

	for _, lineEnd := range []string{"\r\n", "\r"} {
		again, err := convertText(t, "\ufeff"+strings.ReplaceAll(sample, "\n", lineEnd))
		require.NoError(t, err)
		assert.Equal(t, document, again)
	}
}

func TestALineThatIsNoOptionIsNamedAndNotRepeated(t *testing.T) {
	_, err := convertText(t, "[DEFAULT]\ndebug = true\nhunter2\n")
	require.ErrorContains(t, err, "nova.conf:3:")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestAVariableThatCannotBeFilledInIsNamedAsTheReason(t *testing.T) {
	for text, reason := range map[string]string{
		"instances_path = $a/x\na = /srv  # checked":          "instances_path: the line of DEFAULT.a ends in what looks like a comment",
		"instances_path = $state_path/instances":              "instances_path: it has $state_path, which the file does not set",
		"instances_path = $a\na = $b$b$b$b$b$b\nb = $a$a$a$a": "instances_path: its $variables refer to each other",
	} {
		document, err := convertText(t, "[DEFAULT]\n"+text)
		require.NoError(t, err)
		assert.Contains(t, document, reason)
	}
}

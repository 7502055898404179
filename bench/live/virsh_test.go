//go:build bench

package live_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/test/bridged"
)

// bareGuest is the same guest, defined by hand on the same daemons, which only virsh moves. It has the
// same odd size of memory, without which an old QEMU would corrupt it.
type bareGuest struct {
	*rig
	dir, image, host string
}

const bareMAC = "52:54:00:00:ba:2e"

func (r *rig) bareGuest() *bareGuest {
	image, err := guest.Image(r.T.Context(), guest.Stream, r.T.Output())
	require.NoError(r.T, err)
	g := &bareGuest{rig: r, dir: r.T.TempDir(), image: image, host: "host1"}
	r.Virsh(g.host, "create", g.prepare(g.host))
	return g
}

// prepare makes an empty overlay for a host, and returns the file that has the domain's XML there.
func (g *bareGuest) prepare(host string) string {
	disk, file := filepath.Join(g.dir, host+".qcow2"), filepath.Join(g.dir, host+".xml")
	g.Run("qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", g.image, disk, "8G")
	require.NoError(g.T, os.WriteFile(file, fmt.Appendf(nil, `<domain type="qemu"><name>bare</name>
		<uuid>0e0c4f4e-56a1-4d0e-9b52-0c1f6f2b7a11</uuid><memory unit="MiB">128</memory>
		<os><type arch="x86_64" machine="pc">hvm</type></os><features><acpi/><apic/></features><devices>
		<disk type="file"><driver name="qemu" type="qcow2" cache="none"/><source file=%q/><target dev="vda"/></disk>
		<interface type="bridge"><mac address=%q/><source bridge=%q/><model type="virtio"/><rom enabled="no"/></interface>
		<serial type="pty"><log file="%[1]s.log"/></serial><video><model type="vga"/></video>
		<controller type="usb" model="none"/><memballoon model="none"/></devices>
		<commandline xmlns="http://libvirt.org/schemas/domain/qemu/1.0"><arg value="-machine"/><arg value="memory-backend=odd"/>
		<arg value="-object"/><arg value="memory-backend-ram,id=odd,size=131080k"/><arg value="-m"/><arg value="size=131080k"/>
		</commandline></domain>`,
		disk, bareMAC, bridged.Bridge), 0o600))
	return file
}

// migrate returns the longest gap of one `virsh migrate`, over plain TCP and with Ferry's budget of 50 ms.
func (g *bareGuest) migrate() float64 {
	mac, _ := net.ParseMAC(bareMAC)
	from, to := g.host, other(g.host)
	definition := g.prepare(to)
	g.host = to
	return g.longestGap(guest.Address(mac), func() {
		g.Virsh(from, "migrate-setmaxdowntime", "bare", "50")
		g.Virsh(from, "migrate", "bare", g.URI(to), "--migrateuri", "tcp://127.0.0.1", "--xml", definition, "--live",
			"--persistent", "--persistent-xml", definition, "--undefinesource", "--auto-converge",
			"--copy-storage-inc", "--copy-storage-synchronous-writes")
	})
}

func (g *bareGuest) remove() {
	g.Virsh(g.host, "destroy", "bare")
	g.Virsh(g.host, "undefine", "bare")
}

//go:build bench

package downtime_test

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/virt/libvirt"
)

// plainStart times libvirt alone starting a stopped server's domain, and leaves the server running.
func (r *rig) plainStart(s apitest.Server) float64 {
	uri := strings.TrimSpace(r.read(r.path("cloud/run", s.Host()+".uri")))
	settings := config.Default().Libvirt
	settings.ConnectionURI = uri
	driver, err := libvirt.New(settings)
	require.NoError(r.t, err)
	ctx, h := r.t.Context(), driver.Hypervisor
	defer func() { _ = h.Close() }()
	starts := make([]float64, 2*runs-1)
	for i := range starts {
		require.NoError(r.t, h.Kill(ctx, s.ID))
		starts[i] = timed(func() { require.NoError(r.t, h.Start(ctx, s.ID)) })
	}
	apitest.Until(r.t, "the cloud sees the guest run", func() bool { return s.Show().Text("status") == "ACTIVE" })
	r.awaitWorkload(s)
	return median(starts, func(seconds float64) float64 { return seconds })
}

// plainCopy times the fastest copy that the link allows: bare TCP, with the disk flushing as it goes.
func (r *rig) plainCopy(path string) float64 {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(r.t, err)
	from, err := os.Open(path)
	require.NoError(r.t, err)
	to, err := os.Create(r.path("copy"))
	require.NoError(r.t, err)
	defer func() {
		assert.NoError(r.t, errors.Join(listener.Close(), from.Close(), to.Close(), os.Remove(to.Name())))
	}()

	var sender errgroup.Group
	return timed(func() {
		sender.Go(func() error {
			conn, err := net.Dial("tcp", listener.Addr().String())
			if err != nil {
				return err
			}
			_, err = io.Copy(conn, from)
			return errors.Join(err, conn.Close())
		})
		conn, err := listener.Accept()
		require.NoError(r.t, err)
		for err == nil {
			_, err = io.CopyN(to, conn, 8*mib)
			_ = unix.SyncFileRange(int(to.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
		}
		require.ErrorIs(r.t, err, io.EOF)
		require.NoError(r.t, errors.Join(to.Sync(), conn.Close(), sender.Wait()))
	})
}

// warm gives each copy the same start: the source file is cached, and the memory that the copy will take has
// just been used. On a virtual machine, touching idle memory may cost more than the copy itself.
func (r *rig) warm(path string) {
	source, err := os.Open(path)
	require.NoError(r.t, err)
	scratch, err := os.Create(r.path("scratch"))
	require.NoError(r.t, err)
	_, err = io.Copy(scratch, source)
	require.NoError(r.t, errors.Join(err, source.Close(), scratch.Sync(), scratch.Close(), os.Remove(scratch.Name())))
}

// prepareSSH makes throwaway keys. It also creates /run/sshd, which sshd requires, in a /run that only this
// benchmark sees.
func (r *rig) prepareSSH() {
	require.NoError(r.t, unix.Mount("tmpfs", "/run", "tmpfs", 0, ""))
	require.NoError(r.t, os.Mkdir("/run/sshd", 0o755))
	for _, key := range []string{"host_key", "user_key"} {
		r.run("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", r.path(key))
	}
}

// scp copies a file as Nova does, and flushes it. sshd runs as a child process for this one connection, so
// that its CPU time can be counted.
func (r *rig) scp(path string) (c cost) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(r.t, err)
	defer func() { assert.NoError(r.t, errors.Join(listener.Close(), os.Remove(r.path("copy")))) }()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	client := exec.Command("scp", "-q", "-F", "none", "-P", port, "-i",
		r.path("user_key"), "-o", "BatchMode=yes", "-o", "IdentityAgent=none",
		"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", path, "127.0.0.1:"+r.path("copy"))
	server := exec.Command("/usr/sbin/sshd", "-i", "-f", "/dev/null", "-h",
		r.path("host_key"), "-o", "AuthorizedKeysFile="+r.path("user_key.pub"),
		"-o", "StrictModes=no", "-o", "PermitUserRC=no", "-o", "Subsystem=sftp internal-sftp")

	c.seconds = timed(func() {
		client.Stderr = r.t.Output()
		require.NoError(r.t, client.Start())
		conn, err := listener.Accept()
		require.NoError(r.t, err)
		socket, err := conn.(*net.TCPConn).File()
		require.NoError(r.t, err)
		server.Stdin, server.Stdout = socket, socket
		require.NoError(r.t, errors.Join(server.Start(), socket.Close(), conn.Close()))
		require.NoError(r.t, client.Wait())
		_ = server.Wait() // sshd reports the client's disconnect as a failure.
		require.NoError(r.t, durable.Sync(r.path("copy")))
	})
	for _, end := range []*os.ProcessState{client.ProcessState, server.ProcessState} {
		c.cpuSeconds += (end.UserTime() + end.SystemTime()).Seconds()
	}
	return c
}

// flattenAndSCP times what old Nova did with a 1 GiB overlay on a base that holds 2 GiB.
func (r *rig) flattenAndSCP() float64 {
	base, overlay, flat := r.path("base"), r.path("overlay"), r.path("flat")
	r.run("qemu-img", "create", "-f", "raw", base, "8G")
	r.fill("raw", base, 2048)
	r.run("qemu-img", "create", "-f", "qcow2", "-b", base, "-F", "raw", overlay)
	r.fill("qcow2", overlay, 1024)
	defer func() { assert.NoError(r.t, errors.Join(os.Remove(base), os.Remove(overlay), os.Remove(flat))) }()
	return timed(func() { r.run("qemu-img", "convert", "-f", "qcow2", "-O", "qcow2", overlay, flat) }) +
		r.scp(flat).seconds
}

//go:build bench

package volumes_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/bench/measure"
	"github.com/ferry/ferry/cli/dev/guest"
	"github.com/ferry/ferry/client"
	"github.com/ferry/ferry/test/apitest"
	"github.com/ferry/ferry/test/bridged"
)

// imageOf returns the small guest with so much noise behind its partitions that its file has about this size.
func imageOf(c *bridged.Cloud, sizeMiB int) (id string) {
	const ownMiB, noiseStartMiB = 17, 256
	t, path := c.T, filepath.Join(c.T.TempDir(), "image.qcow2")
	small, err := guest.Image(t.Context(), guest.Records, t.Output())
	require.NoError(t, err)
	c.Run("cp", small, path)
	c.Run("qemu-img", "resize", "-f", "qcow2", path, "5G")
	measure.Fill(t, path, measure.Noise(t), noiseStartMiB, sizeMiB-ownMiB)
	file, err := os.Open(path)
	require.NoError(t, err)
	defer func() { require.NoError(t, errors.Join(file.Close(), os.Remove(path))) }()
	api, err := client.Login(t.Context(), client.Credentials{
		AuthURL: c.Admin.URL + "/identity/v3", Username: "admin", Password: c.Read("admin-password"), ProjectName: "admin",
	})
	require.NoError(t, err)
	image, err := api.CreateImage(t.Context(), client.Image{Name: "guest", DiskFormat: "qcow2"}, file)
	require.NoError(t, err)
	return image.ID
}

func TestServersOnCeph(t *testing.T) {
	const runs = 7
	c := bridged.Start(t, "../../bin/ferry", "--ceph")
	create := func(image string) (s apitest.Server, seconds float64) {
		body := apitest.JSONf(`{"server": {"name": "guest", "flavorRef": "small", "networks": "auto",
			"block_device_mapping_v2": [{"boot_index": 0, "source_type": "image", "destination_type": "volume", "uuid": %s,
			"volume_size": 5, "volume_type": "rbd", "delete_on_termination": true}]}}`, image)
		seconds = measure.Seconds(func() {
			s = apitest.Server{User: c.Admin, ID: c.Admin.Post("servers", body).Want(http.StatusAccepted).Text("server/id")}
			await(t, s.Show, "ACTIVE")
		})
		bridged.Booted(s)
		return s, seconds
	}
	images, times := []string{imageOf(c, 100), imageOf(c, 4096)}, [2][]float64{}
	for run := range runs + 1 {
		for i, image := range images {
			s, seconds := create(image)
			if run == 0 {
				t.Logf("the first server, with the import, took %.1f s", seconds)
			} else {
				times[i] = append(times[i], seconds)
			}
			s.Delete()
			apitest.Until(t, "its volume is gone", func() bool {
				return len(c.Admin.Get("/volume/v3/volumes").Each("volumes", "id")) == 0
			})
		}
	}
	t.Logf("from 100 MiB %.3f, from 4 GiB %.3f", times[0], times[1])
	measure.AtMost(t, "a server from 4 GiB against 100 MiB", measure.Median(times[1])/measure.Median(times[0]), 1.3)

	s, _ := create(images[1])
	s.Does(apitest.Migrate, "VERIFY_RESIZE")
	require.Equal(t, 2, bridged.Booted(s).Boot)
	measure.AtMost(t, "the MiB sent in a cold move", number(t, s.Move().Text("bytes_sent"))/(1<<20), 1)
}

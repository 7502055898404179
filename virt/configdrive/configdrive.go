// Package configdrive lays out an OpenStack config drive, from which cloud-init and cloudbase-init
// take a guest's name, key, addresses and user data. Not for import by other programs.
package configdrive

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"strings"

	"github.com/ferry/ferry/internal/cloud/vm"
)

// Label is how guests find the drive.
const Label = "config-2"

// versions are the folders that Nova writes. Their names sort from oldest to newest. The dated ones are
// needed because a guest first looks for a date that it knows.
var versions = strings.Fields(
	"2012-08-10 2013-04-04 2013-10-17 2015-10-15 2016-06-30 2016-10-06 2017-02-22 2018-08-27 2020-10-14 2025-04-04 latest",
)

type metaData struct {
	UUID        string            `json:"uuid"`
	Name        string            `json:"name"`
	Hostname    string            `json:"hostname"`
	LaunchIndex int               `json:"launch_index"`
	Zone        string            `json:"availability_zone"`
	Meta        map[string]string `json:"meta,omitempty"`
	PublicKeys  map[string]string `json:"public_keys,omitempty"`
	Keys        []key             `json:"keys,omitempty"`
	AdminPass   string            `json:"admin_pass,omitempty"`
	// Later versions added these fields. The last is always empty, because Ferry pins no vCPU.
	RandomSeed    []byte       `json:"random_seed,omitempty"`
	ProjectID     string       `json:"project_id,omitempty"`
	Devices       []device     `json:"devices,omitzero"`
	DedicatedCPUs *[0]struct{} `json:"dedicated_cpus,omitempty"`
}

type key struct {
	Name string `json:"name"`
	Type string `json:"type"`
	Data string `json:"data"`
}

func describe(serverID string, m vm.Machine, version string) metaData {
	seed := m.Seed
	meta := metaData{
		UUID:        serverID,
		Name:        m.Name,
		Hostname:    seed.Hostname,
		LaunchIndex: seed.LaunchIndex,
		Zone:        seed.Zone,
		Meta:        seed.Metadata,
		AdminPass:   seed.AdminPass,
	}
	if seed.PublicKey != "" {
		meta.PublicKeys = map[string]string{seed.KeyName: seed.PublicKey}
		meta.Keys = []key{{seed.KeyName, "ssh", seed.PublicKey}}
		if strings.Contains(seed.PublicKey, "-----BEGIN CERTIFICATE-----") {
			meta.Keys[0].Type = "x509"
		}
	}
	if version >= "2013-04-04" {
		meta.RandomSeed = make([]byte, 512)
		_, _ = rand.Read(meta.RandomSeed)
	}
	if version >= "2015-10-15" {
		meta.ProjectID = seed.ProjectID
	}
	if version >= "2016-06-30" {
		meta.Devices = taggedDevices(m.Hardware.NICs)
	}
	if version >= "2020-10-14" {
		meta.DedicatedCPUs = new([0]struct{})
	}
	return meta
}

// Files maps each path on a server's drive to its content.
func Files(serverID string, m vm.Machine) (map[string][]byte, error) {
	networks, networksErr := json.Marshal(describeNetworks(serverID, m.Hardware.NICs))
	ec2, ec2Err := json.Marshal(describeForEC2(serverID, m))
	userData, err := base64.StdEncoding.DecodeString(m.Seed.UserData)
	files := map[string][]byte{}
	add := func(present bool, path string, content []byte) {
		if present {
			files[path] = content
		}
	}
	for _, version := range versions {
		folder := "openstack/" + version + "/"
		meta, metaErr := json.Marshal(describe(serverID, m, version))
		files[folder+"meta_data.json"], err = meta, cmp.Or(err, metaErr)
		add(len(userData) > 0, folder+"user_data", userData)
		add(version >= "2013-10-17", folder+"vendor_data.json", []byte(`{}`))
		add(version >= "2015-10-15", folder+"network_data.json", networks)
		add(version >= "2016-10-06", folder+"vendor_data2.json", []byte(`{"static":{}}`))
	}
	for _, version := range ec2Versions {
		files["ec2/"+version+"/meta-data.json"] = ec2
		add(len(userData) > 0, "ec2/"+version+"/user-data", userData)
	}
	return files, cmp.Or(err, networksErr, ec2Err)
}

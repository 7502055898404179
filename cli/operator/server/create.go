package server

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/ssh"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ferry/ferry/cli/operator/explain"
	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/cli/operator/session"
	"github.com/ferry/ferry/client"
)

// maxUserData is the most bytes that fit in Nova's limit of 65,535 characters of base64.
const maxUserData, maxKeyFile = 49149, 16 << 10

type createFlags struct {
	flavor, image, zone, host         string
	keyName, keyFile, userData        string
	hints, networks, properties, tags []string
	ports, groups                     []string
	dryRun                            bool
	volumes                           volumeFlags
}

func createCommand() *cobra.Command {
	var f createFlags
	cmd := session.WaitingCommand("create NAME", "Create a server", func(s *session.Session) error {
		return createServer(s, f)
	})
	cmd.Example = "  ferry server create db1 --flavor m1.small --image debian --key-file ~/.ssh/id_ed25519.pub --user-data db.yaml\n" +
		"  ferry server create db3 --flavor m1.small --image debian --boot-from-volume 40 --volume data\n" +
		"  ferry server create db2 --flavor m1.small --image debian --hint different_host=db1 --dry-run"
	session.RequiredFlag(cmd, &f.flavor, "flavor", "the `FLAVOR`'s name or id")
	flags := cmd.Flags()
	flags.StringVar(&f.image, "image", "", "the `IMAGE`'s name or id")
	flags.StringVar(&f.zone, "availability-zone", "", "the `ZONE` to build it in; administrators may give ZONE:HOST")
	flags.StringVar(&f.host, "host", "",
		"the `HOST` to build it on, which must pass the filters (default: the scheduler picks)")
	flags.StringArrayVar(&f.hints, "hint", nil,
		"a scheduler hint, as `KEY=VALUE`: group=ID, same_host=SERVER, different_host=SERVER, or a plugin's")
	flags.StringVar(&f.keyName, "key-name", "", "the `KEYPAIR` that may log in")
	flags.StringVar(&f.keyFile, "key-file", "",
		"a `FILE` with the public SSH key that may log in; it is stored as a keypair, under --key-name if given")
	flags.StringArrayVar(&f.networks, "network", nil,
		"give it a port on a `NETWORK`, or on NETWORK=ADDRESS; repeat for more (default: the cloud picks)")
	flags.StringArrayVar(&f.ports, "port", nil, "give it the existing `PORT`, after those of --network; repeat for more")
	flags.StringArrayVar(&f.groups, "security-group", nil,
		"put its new ports into a security `GROUP`; repeat for more (default: the group default)")
	flags.StringVar(&f.userData, "user-data", "", "a `FILE` for cloud-init; - reads standard input")
	flags.StringArrayVar(&f.properties, "property", nil, "metadata, as `KEY=VALUE`")
	flags.StringArrayVar(&f.tags, "tag", nil, "a `TAG`; repeat for more")
	flags.BoolVar(&f.dryRun, "dry-run", false, "show where it would go and why, and change nothing")
	f.volumes.addTo(cmd)
	return cmd
}

func createServer(s *session.Session, f createFlags) error {
	flavor, flavorErr := s.API.Flavor(s.Ctx, f.flavor)
	imageID, imageErr := imageIDOr(s, f.image, "")
	volumes, volumesErr := f.volumes.read(s, imageID)
	hints, hintErr := readHints(s, f.hints)
	ports, portErr := readPorts(s, f.networks, f.ports)
	metadata, metadataErr := session.ParseKeyValues(f.properties)
	userData, dataErr := readFile(s, "--user-data", f.userData, maxUserData)
	publicKey, keyErr := readPublicKey(s, f.keyFile)
	if err := errors.Join(flavorErr, imageErr, volumesErr, hintErr, portErr, metadataErr, dataErr, keyErr); err != nil {
		return err
	}
	if f.dryRun {
		plan, err := s.API.PlanServer(s.Ctx, client.ServerOptions{
			FlavorID: flavor.ID, ImageID: imageID, Zone: f.zone, Host: f.host, Hints: hints, Ports: ports,
			SecurityGroups: f.groups,
		})
		return explain.PrintPlan(s, plan,
			output.Table{{"Destination", cmp.Or(plan.Host, "a host that fits")}}, plan.Explanation, err)
	}
	if publicKey != "" {
		var err error
		f.keyName, err = storeKey(s, f.keyName, publicKey)
		if err != nil {
			return err
		}
	}
	request, err := s.API.CreateServer(s.Ctx, client.NewServer{
		Name: s.Args[0], FlavorID: flavor.ID, ImageID: imageID, Zone: f.zone, Host: f.host, Hints: hints,
		KeyName: f.keyName, UserData: userData, Metadata: metadata, Tags: f.tags, Ports: ports, Volumes: volumes,
		SecurityGroups: f.groups,
	})
	if err := await(s, request, err); err != nil {
		return err
	}
	return showServer(s, request.ServerID)
}

// readHints parses the --hint flags. It turns the server names in same_host and different_host into ids.
func readHints(s *session.Session, given []string) (map[string][]string, error) {
	hints := map[string][]string{}
	for _, pair := range given {
		key, value, isPair := strings.Cut(pair, "=")
		if !isPair {
			return nil, fmt.Errorf("--hint is %q, but must be KEY=VALUE", pair)
		}
		if key == "same_host" || key == "different_host" {
			server, err := s.API.Server(s.Ctx, value)
			if err != nil {
				return nil, err
			}
			value = server.ID
		}
		hints[key] = append(hints[key], value)
	}
	return hints, nil
}

func readPorts(s *session.Session, networks, existing []string) (ports []client.NewPort, err error) {
	for _, text := range networks {
		name, address, _ := strings.Cut(text, "=")
		network, err := s.API.Network(s.Ctx, name)
		if err != nil {
			return nil, err
		}
		ports = append(ports, client.NewPort{NetworkID: network.ID, Address: address})
	}
	for _, name := range existing {
		port, err := s.API.Ports().Find(s.Ctx, name)
		if err != nil {
			return nil, err
		}
		ports = append(ports, client.NewPort{PortID: port.ID})
	}
	return ports, nil
}

func readFile(s *session.Session, flag, path string, limit int64) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	source, err := s.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	defer func() { _ = source.Close() }()
	content, err := io.ReadAll(io.LimitReader(source, limit+1))
	if int64(len(content)) > limit {
		err = fmt.Errorf("%s: %s is larger than %d bytes", flag, path, limit)
	}
	return content, err
}

// readPublicKey checks the file here, so that a private key given by mistake never leaves this machine.
func readPublicKey(s *session.Session, path string) (string, error) {
	content, err := readFile(s, "--key-file", path, maxKeyFile)
	if path == "" || err != nil {
		return "", err
	}
	content, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	key, comment, _, rest, err := ssh.ParseAuthorizedKey(content)
	if err != nil || len(bytes.TrimSpace(rest)) > 0 {
		return "", fmt.Errorf("--key-file: %s does not hold one public SSH key, as a file that ends in .pub does", path)
	}
	return strings.TrimSpace(strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key))) + " " + comment), nil
}

// storeKey returns the name of a keypair that has the key, and makes one if there is none.
func storeKey(s *session.Session, name, publicKey string) (string, error) {
	stored, err := s.API.Keypairs(s.Ctx)
	if err != nil {
		return "", err
	}
	material := strings.Fields(publicKey)[1]
	for _, k := range stored {
		same := slices.Contains(strings.Fields(k.PublicKey), material)
		if same && cmp.Or(name, k.Name) == k.Name {
			return k.Name, nil
		} else if k.Name == name {
			return "", fmt.Errorf("the keypair %q holds another key than --key-file does", name)
		}
	}
	name = cmp.Or(name, fmt.Sprintf("key-%.4x", sha256.Sum256([]byte(material))))
	return name, s.API.AddKeypair(s.Ctx, name, publicKey)
}

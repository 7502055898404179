package session

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ferry/ferry/cli/operator/output"
	"github.com/ferry/ferry/client"
)

// completionTimeout keeps a cloud that does not answer from hanging the shell.
const completionTimeout = 3 * time.Second

type lister func(context.Context, *client.Client) ([]string, error)

func namesOf[T any](list func(*client.Client, context.Context) ([]T, error), name func(T) string) lister {
	return func(ctx context.Context, api *client.Client) (names []string, err error) {
		items, err := list(api, ctx)
		for _, item := range items {
			names = append(names, name(item))
		}
		return names, err
	}
}

func allServers(api *client.Client, ctx context.Context) ([]client.Server, error) {
	servers, err := api.Servers(ctx, client.ServerFilter{AllProjects: true})
	if err != nil { // Only an administrator may list every project's servers.
		return api.Servers(ctx, client.ServerFilter{})
	}
	return servers, nil
}

func allBackups(api *client.Client, ctx context.Context) ([]client.Backup, error) {
	return api.Backups(ctx, client.BackupFilter{})
}

func ownVolumes(api *client.Client, ctx context.Context) ([]client.Volume, error) {
	return api.Volumes(ctx, false)
}

func networkNames[T any](collection func(*client.Client) client.Collection[T], name func(T) string) lister {
	return namesOf(func(api *client.Client, ctx context.Context) ([]T, error) {
		return collection(api).List(ctx, client.NetworkFilter{})
	}, name)
}

var hostNames = namesOf((*client.Client).Hosts, func(h client.Host) string { return h.Name })

// listers maps each placeholder in a command's usage to the function that lists its possible values.
var listers = map[string]lister{
	"SERVER": namesOf(allServers, func(s client.Server) string { return s.Name }),
	"HOST":   hostNames, "TARGET": hostNames,
	"FLAVOR":    namesOf((*client.Client).Flavors, func(f client.Flavor) string { return f.Name }),
	"IMAGE":     namesOf((*client.Client).Images, func(i client.ImageDetails) string { return i.Name }),
	"KEYPAIR":   namesOf((*client.Client).Keypairs, func(k client.Keypair) string { return k.Name }),
	"PROJECT":   namesOf((*client.Client).Projects, func(p client.Project) string { return p.Name }),
	"SCRIPT":    namesOf((*client.Client).Scripts, func(s client.Script) string { return s.Name }),
	"BACKUP":    namesOf(allBackups, func(b client.Backup) string { return b.Name }),
	"SCHEDULE":  namesOf((*client.Client).BackupSchedules, func(s client.BackupSchedule) string { return s.Name }),
	"VOLUME":    namesOf(ownVolumes, func(v client.Volume) string { return v.Name }),
	"NETWORK":   networkNames((*client.Client).Networks, func(n client.Network) string { return cmp.Or(n.Name, n.ID) }),
	"SUBNET":    networkNames((*client.Client).Subnets, func(s client.Subnet) string { return cmp.Or(s.Name, s.ID) }),
	"PORT":      networkNames((*client.Client).Ports, func(p client.Port) string { return cmp.Or(p.Name, p.ID) }),
	"ROUTER":    networkNames((*client.Client).Routers, func(r client.Router) string { return cmp.Or(r.Name, r.ID) }),
	"GROUP":     networkNames((*client.Client).SecurityGroups, func(g client.SecurityGroup) string { return g.Name }),
	"OPERATION": namesOf((*client.Client).HostOperations, func(o client.HostOperation) string { return o.ID }),
}

func (list lister) complete(cmd *cobra.Command, _ []string, typed string) (found []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	cmd.SetContext(ctx)
	if api, err := connect(cmd); err == nil {
		names, _ := list(ctx, api)
		for _, name := range names {
			if strings.HasPrefix(name, typed) && name == output.Printable(name) {
				found = append(found, name)
			}
		}
	}
	return found, cobra.ShellCompDirectiveNoFileComp
}

// AddCompletion makes the shell complete names from the cloud, in the arguments and flags of cmd and of all
// its subcommands.
func AddCompletion(cmd *cobra.Command) {
	placeholders := strings.Fields(cmd.Use)[1:]
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		at := len(args)
		if strings.HasSuffix(strings.TrimSuffix(cmd.Use, "]"), "...") { // The last argument may be repeated.
			at = min(at, len(placeholders)-1)
		}
		if at >= len(placeholders) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		for word := range strings.FieldsFuncSeq(placeholders[at], func(r rune) bool { return r < 'A' || r > 'Z' }) {
			if list := listers[word]; list != nil {
				return list.complete(cmd, args, typed)
			}
		}
		return nil, cobra.ShellCompDirectiveDefault
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if placeholder, _ := pflag.UnquoteUsage(flag); listers[placeholder] != nil {
			// This fails only for a flag that does not exist.
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, listers[placeholder].complete)
		}
	})
	for _, subcommand := range cmd.Commands() {
		AddCompletion(subcommand)
	}
}

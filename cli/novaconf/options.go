package novaconf

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry/ferry/internal/config"
	"github.com/ferry/ferry/scheduler"
)

// rule converts one of Nova's options.
type rule struct {
	// from lists the option's names as section.option, the current name first and then the deprecated ones. The
	// first that is set wins.
	from string
	// to lists the Ferry settings that receive the value.
	to string
	// convert is nil if the value stays as it is.
	convert func(c *conversion, value string) (string, error)
}

func rules() []rule {
	all := []rule{
		{"DEFAULT.debug", "log.level", mapBool("debug", "info")},
		{"database.connection", "database.connection", (*conversion).database},
		{"DEFAULT.transport_url", "bus.transport_url", (*conversion).brokers},
		{"DEFAULT.rpc_response_timeout", "bus.rpc_response_timeout", nil},
		{"oslo_messaging_rabbit.rabbit_quorum_queue", "bus.quorum_queues", mapBool("true", "false")},
		{"oslo_messaging_rabbit.heartbeat_timeout_threshold", "bus.heartbeat_timeout_threshold", nil},
		{"oslo_messaging_rabbit.ssl_ca_file", "bus.cafile", nil},
		{"oslo_messaging_rabbit.ssl_cert_file", "bus.certfile", nil},
		{"oslo_messaging_rabbit.ssl_key_file", "bus.keyfile", nil},
		{"DEFAULT.osapi_compute_listen", "api.listen", func(c *conversion, host string) (string, error) {
			return net.JoinHostPort(host, cmp.Or(c.take("DEFAULT.osapi_compute_listen_port"), "8774")), nil
		}},
		{"wsgi.ssl_cert_file", "api.certfile", nil},
		{"wsgi.ssl_key_file", "api.keyfile", nil},
		{
			"keystone_authtoken.auth_url keystone_authtoken.www_authenticate_uri keystone_authtoken.auth_uri",
			"keystone.auth_url", nil,
		},
		{"keystone_authtoken.cafile", "keystone.cafile", nil},
		{"keystone_authtoken.token_cache_time", "keystone.token_cache_time", nil},
		{"glance.endpoint_override glance.api_servers", "glance.endpoint_override",
			func(_ *conversion, servers string) (string, error) {
				first, _, _ := strings.Cut(servers, ",")
				return strings.TrimSpace(first), nil
			}},
		{"glance.cafile", "glance.cafile", nil},
		{"DEFAULT.service_down_time", "conductor.service_down_time", nil},
		{"DEFAULT.shutdown_timeout", "conductor.shutdown_timeout", nil},
		{"DEFAULT.allow_resize_to_same_host", "resize.same_host", mapBool("allow", "never")},
		{"DEFAULT.resize_confirm_window", "resize.confirm_window", nil},
		{
			"filter_scheduler.enabled_filters DEFAULT.scheduler_default_filters",
			"scheduler.enabled_filters", (*conversion).filters,
		},
		{"scheduler.max_attempts DEFAULT.scheduler_max_attempts", "scheduler.max_attempts", nil},
		{"DEFAULT.default_availability_zone", "scheduler.default_availability_zone", nil},
		{"DEFAULT.host", "compute.host", nil},
		{"DEFAULT.instances_path", "compute.instances_path", func(c *conversion, path string) (string, error) {
			c.notes = append(c.notes,
				"compute.instances_path names Nova's directory. While Nova has guests there, name another one on that disk.")
			return path, nil
		}},
		{"api.compute_link_prefix DEFAULT.osapi_compute_link_prefix",
			"api.public_url", func(_ *conversion, prefix string) (string, error) {
				return strings.TrimSuffix(strings.TrimRight(prefix, "/"), "/compute"), nil
			}},
		{"libvirt.migration_inbound_addr libvirt.live_migration_inbound_addr",
			"transfer.advertise", func(_ *conversion, address string) (string, error) {
				if strings.Contains(address, "%s") {
					return "", errors.New("it stands for the host's name: set transfer.advertise to that")
				}
				return address, nil
			}},
		{"DEFAULT.report_interval", "compute.report_interval", nil},
		{
			"image_cache.remove_unused_original_minimum_age_seconds DEFAULT.remove_unused_original_minimum_age_seconds",
			"compute.unused_base_age", nil,
		},
		{
			"libvirt.live_migration_downtime", "live_migration.max_pause_budget",
			func(_ *conversion, milliseconds string) (string, error) { return milliseconds + "ms", nil },
		},
		{"libvirt.connection_uri", "libvirt.connection_uri", nil},
		{"libvirt.cpu_models libvirt.cpu_model", "libvirt.cpu_models", nil},
		{
			"DEFAULT.my_ip", "transfer.listen",
			func(_ *conversion, ip string) (string, error) { return net.JoinHostPort(ip, "8779"), nil },
		},
	}
	for _, resource := range []string{"cpu", "ram", "disk"} {
		ratio := resource + "_allocation_ratio"
		// Nova sets a ratio on each host, so the file may come from a compute host or from a controller. The
		// value therefore goes to both the scheduler and the agent.
		all = append(all, rule{"DEFAULT.initial_" + ratio, "scheduler." + ratio, nil},
			rule{"DEFAULT." + ratio, "scheduler." + ratio + " compute." + ratio, explicitRatio})
	}
	for _, name := range strings.Fields(`max_io_ops_per_host max_instances_per_host ram_weight_multiplier cpu_weight_multiplier
		disk_weight_multiplier io_ops_weight_multiplier soft_affinity_weight_multiplier soft_anti_affinity_weight_multiplier`) {
		all = append(all, rule{"filter_scheduler." + name + " DEFAULT." + name, "scheduler." + name, nil})
	}
	for _, name := range []string{"reserved_host_cpus", "reserved_host_memory_mb", "reserved_host_disk_mb"} {
		all = append(all, rule{"DEFAULT." + name, "compute." + name, nil})
	}
	for _, name := range []string{"libvirt.virt_type", "libvirt.cpu_mode"} {
		all = append(all, rule{
			name, name, func(_ *conversion, word string) (string, error) { return strings.ToLower(word), nil },
		})
	}
	return all
}

// equivalents tells the user where Ferry keeps what an option, or a whole section, sets in Nova.
var equivalents = map[string]string{
	"DEFAULT.state_path":   "each of Ferry's roles has a state_path of its own, which must not be Nova's",
	"DEFAULT.log_dir":      "Ferry logs to standard error, which systemd keeps",
	"DEFAULT.enabled_apis": "`ferry serve api` serves them all",
	"quota":                "quotas are kept in the database: see `ferry quota set default`",
	"api_database":         "Ferry has one database: see database.connection",
}

func isTrue(value string) (bool, error) {
	at := slices.Index([]string{"true", "yes", "on", "1", "false", "no", "off", "0"}, strings.ToLower(value))
	if at < 0 {
		return false, fmt.Errorf("%q is neither true nor false", value)
	}
	return at < 4, nil
}

func mapBool(yes, no string) func(*conversion, string) (string, error) {
	return func(_ *conversion, value string) (string, error) {
		truth, err := isTrue(value)
		return map[bool]string{true: yes, false: no}[truth], err
	}
}

func explicitRatio(_ *conversion, value string) (string, error) {
	ratio, err := strconv.ParseFloat(value, 64)
	if err == nil && ratio == 0 || value == "None" {
		return "", errors.New("it stands for the default")
	}
	return value, nil
}

// database converts SQLAlchemy's URL.
func (c *conversion) database(value string) (string, error) {
	u, err := url.Parse(value)
	if err != nil || !strings.HasPrefix(u.Scheme, "mysql") {
		return "", errors.New("it is not the URL of a MariaDB or MySQL database")
	}
	for option, key := range map[string]string{
		"ssl_ca": "database.cafile", "ssl_cert": "database.certfile", "ssl_key": "database.keyfile",
	} {
		if path := u.Query().Get(option); path != "" {
			c.settings[key] = setting{path, "database.connection"}
		}
	}
	c.notes = append(c.notes, "database.connection names Nova's database. Create an empty one for Ferry, and name that.")
	u.Scheme, u.RawQuery = "mysql", ""
	return u.String(), nil
}

// brokers converts rabbit://user:password@host:port,user:password@host:port/vhost.
func (c *conversion) brokers(value string) (string, error) {
	rest, isRabbit := strings.CutPrefix(value, "rabbit://")
	if !isRabbit {
		return "", errors.New("it is not a RabbitMQ URL")
	}
	rest, options, _ := strings.Cut(rest, "?")
	query, _ := url.ParseQuery(options)
	scheme := "amqp://"
	if secure, _ := isTrue(cmp.Or(query.Get("ssl"), c.take("oslo_messaging_rabbit.ssl"))); secure {
		scheme = "amqps://"
	}
	hosts, vhost, _ := strings.Cut(rest, "/")
	var urls []string
	for host := range strings.SplitSeq(hosts, ",") {
		urls = append(urls, scheme+host+"/"+strings.ReplaceAll(strings.TrimPrefix(vhost, "/"), "/", "%2F"))
	}
	return strings.Join(urls, ","), nil
}

// filters drops the filters that Ferry lacks, and adds those whose work Nova leaves to Placement.
func (c *conversion) filters(value string) (string, error) {
	var named config.List
	_ = named.UnmarshalText([]byte(value)) // Any text is a valid list.
	kept := slices.DeleteFunc(named, func(name string) bool {
		only := config.Default().Scheduler
		only.EnabledFilters = config.List{name}
		unsupported := scheduler.CheckConfig(only) != nil
		if unsupported {
			c.notes = append(c.notes, fmt.Sprintf("Ferry has no filter %q, so it is left out.", name))
		}
		return unsupported
	})
	for _, name := range []string{"AvailabilityZoneFilter", "RamFilter", "CoreFilter", "DiskFilter"} {
		if !slices.Contains(kept, name) {
			kept, c.notes = append(kept, name), append(c.notes, name+" is added, since Nova leaves its work to Placement.")
		}
	}
	return strings.Join(kept, ","), nil
}

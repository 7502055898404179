package demand

import (
	"math"
	"slices"
)

// table returns every row. The first row that matches a key decides. The names are those of Nova's extra spec
// validators, image metadata and filters, and of Glance's useful image properties, as of August 2026.
func table() []row {
	return slices.Concat(guestRows, placementRows, unsupportedRows, otherRows)
}

// These bounds are libvirt's and QEMU's.
const (
	maxVCPUs    = 4096
	maxDiskRate = 1_000_000_000_000_000
)

var guestRows = []row{
	{
		specs:      "hw:cpu_sockets hw:cpu_cores hw:cpu_threads",
		properties: "hw_cpu_sockets hw_cpu_cores hw_cpu_threads",
		takes:      between(1, maxVCPUs),
		storedIn:   inExtras,
		does:       "The layout of the vCPUs, which must come out at their number. An image that sets any replaces all of the flavor's.",
	},
	{
		specs:      "hw:cpu_max_sockets hw:cpu_max_cores hw:cpu_max_threads",
		properties: "hw_cpu_max_sockets hw_cpu_max_cores hw_cpu_max_threads",
		takes:      between(1, math.MaxInt32),
		storedIn:   inExtras,
		does:       "Bounds on that layout. The lower of the two holds.",
	},
	{properties: "hw_firmware_type", takes: oneOf("bios", "uefi"), does: "The firmware. The default is `bios`."},
	{
		properties: "hw_machine_type",
		takes:      machineType,
		does:       "The machine type. The default is `pc`, or `q35` with Secure Boot.",
	},
	{
		specs:      "os:secure_boot",
		properties: "os_secure_boot",
		takes:      oneOf("required", "optional", "disabled"),
		storedIn:   inHardware,
		does:       "Secure Boot with Microsoft's keys, on UEFI and `q35`. With `optional` the guest has it if its first host does.",
	},
	{
		specs: "hw:tpm_version", properties: "hw_tpm_version", takes: oneOf("1.2", "2.0"), storedIn: inHardware,
		does: "An emulated TPM, whose state moves and reverts with the disk.",
	},
	{
		specs: "hw:tpm_model", properties: "hw_tpm_model", takes: oneOf("tpm-tis", "tpm-crb"), storedIn: inHardware,
		does: "The TPM's interface. The default is `tpm-tis`, and `tpm-crb` needs version 2.0.",
	},
	{
		properties: "hw_disk_bus",
		takes:      oneOf("virtio", "scsi", "sata", "ide"),
		does:       "The disks' bus. The default is `virtio`.",
	},
	{
		properties: "hw_rescue_device",
		takes:      oneOf("disk", "cdrom"),
		does:       "The kind of device that the image is in a rescue. With this or `hw_rescue_bus`, the server's own disks keep their places.",
	},
	{
		properties: "hw_rescue_bus", takes: oneOf("virtio", "scsi", "sata", "ide", "usb"),
		does: "The bus of that device. The default is the root disk's, or for a CD-ROM the config drive's.",
	},
	{
		properties: "hw_cdrom_bus",
		takes:      oneOf("ide", "sata", "scsi"),
		does: "The config drive's bus. The default is `ide` on `pc`. On `q35` it is `scsi`, which Debian's cloud kernel can read, " +
			"or `sata` for Windows and with SATA disks.",
	},
	{properties: "hw_scsi_model", takes: oneOf("virtio-scsi"), does: "The controller of the `scsi` bus."},
	{
		properties: "hw_vif_model", takes: oneOf("virtio", "e1000", "e1000e", "rtl8139", "vmxnet3"),
		does: "The network interfaces' model. The default is `virtio`.",
	},
	{
		specs: "hw:vif_multiqueue_enabled", properties: "hw_vif_multiqueue_enabled", takes: boolean, storedIn: inExtras,
		does: "A queue for each vCPU on each `virtio` interface.",
	},
	{
		properties: "hw_video_model", takes: oneOf("vga", "cirrus", "virtio", "qxl", "bochs", "none"), storedIn: inHardware,
		does: "The display adapter. The default is `vga`.",
	},
	{
		specs: "hw_video:ram_max_mb",
		takes: between(64, math.MaxInt32),
		does:  "A bound on the adapter's memory, which is at most 64 MiB.",
	},
	{properties: "hw_pointer_model", takes: oneOf("usbtablet"), storedIn: inHardware, does: "A USB tablet and keyboard."},
	{
		properties: "hw_input_bus",
		takes:      oneOf("usb", "virtio"),
		storedIn:   inHardware,
		does:       "A tablet and a keyboard on that bus.",
	},
	{
		properties: "hw_rng_model",
		takes:      oneOf("virtio"),
		storedIn:   inExtras,
		does:       "A random-number device, fed from the host's `/dev/urandom`.",
	},
	{
		specs: "hw_rng:allowed", takes: boolean, storedIn: inExtras,
		does: "With `true`, that device. With `false`, an image that asks for it is refused.",
	},
	{
		specs: "hw_rng:rate_bytes hw_rng:rate_period", takes: between(0, math.MaxInt32), storedIn: inExtras,
		does: "That device, giving so many bytes in so many milliseconds (1000). 0 bytes is no limit.",
	},
	{
		specs:      "hw:watchdog_action",
		properties: "hw_watchdog_action",
		takes:      oneOf("reset", "poweroff", "pause", "none", "disabled"),
		storedIn:   inExtras,
		does:       "An i6300esb watchdog, and what it does when it is not fed. As in Nova, the image's replaces the flavor's.",
	},
	{
		specs: "quota:disk_read_bytes_sec quota:disk_write_bytes_sec quota:disk_total_bytes_sec " +
			"quota:disk_read_iops_sec quota:disk_write_iops_sec quota:disk_total_iops_sec",
		takes:    between(0, maxDiskRate),
		storedIn: inExtras,
		does:     "Limits on each disk. 0 is none. A total excludes the read and the write of its kind.",
	},
	{
		specs: "quota:vif_inbound_average quota:vif_inbound_peak quota:vif_inbound_burst " +
			"quota:vif_outbound_average quota:vif_outbound_peak quota:vif_outbound_burst",
		takes: between(0, math.MaxUint32/1024), storedIn: inExtras,
		does: "Limits on each interface, in KiB a second, and for the burst in KiB. A peak or a burst needs its average.",
	},
	{
		properties: "ferry_headroom", takes: boolean,
		does: "With `false`, the guest starts with no room to [grow while it runs](live-resize.md#headroom).",
	},
	{properties: "hw_qemu_guest_agent", takes: boolean, does: "A channel for QEMU's guest agent."},
	{
		properties: "os_type",
		takes:      oneOf("linux", "windows"),
		does:       "With `windows`, local time, and cores rather than sockets.",
	},
	{
		properties: "os_shutdown_timeout", takes: between(0, math.MaxInt32),
		does: "The seconds before the power is cut. The default is `conductor.shutdown_timeout`.",
	},
	{properties: "img_config_drive", takes: oneOf("optional", "mandatory"), does: "Every server has a config drive."},
}

var placementRows = []row{
	{
		specs:      "trait*:*",
		properties: "trait:*",
		takes:      oneOf("required", "forbidden"),
		storedIn:   inExtras,
		does:       "The host must have the [trait](scheduler.md#traits), or must not. The guest gets a required processor feature too.",
	},
	{
		specs: "group_policy",
		takes: oneOf("none"),
		does:  "Groups of traits may share a provider.",
		lacks: "each host is one provider",
	},
	{specs: "capabilities:*", filter: "ComputeCapabilitiesFilter", does: "A fact of the host must match."},
	{
		specs:  "aggregate_instance_extra_specs:*",
		filter: "AggregateInstanceExtraSpecsFilter",
		does:   "A key of the host's aggregates must match.",
	},
	{
		properties: "hw_architecture architecture",
		takes:      oneOf("x86_64", "amd64", "i686", "i386"),
		filter:     "ImagePropertiesFilter",
		does:       "The host must run this architecture.",
	},
	{
		properties: "img_hv_type hypervisor_type",
		takes:      oneOf("qemu"),
		filter:     "ImagePropertiesFilter",
		does:       "The host must have this hypervisor.",
	},
	{
		properties: "hw_vm_mode vm_mode",
		takes:      oneOf("hvm"),
		filter:     "ImagePropertiesFilter",
		does:       "The host must run guests in this mode.",
	},
	{
		properties: "img_hv_requested_version hypervisor_version_requires", filter: "ImagePropertiesFilter",
		does: "The hypervisor's version must be in this range. It needs `img_hv_type` beside it.",
	},

	{aggregate: "availability_zone", takes: anything, does: "The hosts' zone."},
	{
		aggregate: "cpu_allocation_ratio ram_allocation_ratio disk_allocation_ratio",
		takes:     anything,
		does:      "The hosts' overcommit, a number above 0.",
	},
	{
		aggregate: "*_weight_multiplier",
		takes:     anything,
		does:      "That weigher's multiplier on the hosts. The scheduler must have the weigher.",
	},
	{
		aggregate: "trait:*", takes: oneOf("required"),
		does: "The hosts have that custom trait, and take only servers that require it.",
	},
	{
		aggregate: "filter_tenant_id*",
		filter:    "AggregateMultiTenancyIsolation",
		does:      "The hosts are kept for these projects.",
	},
	{aggregate: "instance_type", filter: "AggregateTypeAffinityFilter"},
	{aggregate: "max_instances_per_host", filter: "AggregateNumInstancesFilter"},
	{aggregate: "max_io_ops_per_host", filter: "AggregateIoOpsFilter"},
	{aggregate: "os_distro os_type os_secure_boot hw_* img_*", filter: "AggregateImagePropertiesIsolation"},

	{hints: "group", takes: anything, does: "The server joins this server group."},
	{hints: "same_host", filter: "SameHostFilter", does: "It goes to a host of these servers."},
	{hints: "different_host", filter: "DifferentHostFilter", does: "It goes to no host of these servers."},
	{hints: "query", filter: "JsonFilter"},
	{hints: "build_near_host_ip cidr", filter: "SimpleCIDRAffinityFilter"},
	{hints: "target_cell different_cell", lacks: "there are no cells"},
}

const (
	lacksPinning    = "vCPUs are not pinned"
	lacksEncryption = "nothing of a guest is encrypted on its host"
	lacksDevice     = "guests do not get that device or setting"
	otherHypervisor = "it is for another hypervisor"
)

var unsupportedRows = []row{
	{specs: "hw:cpu_policy", properties: "hw_cpu_policy", takes: oneOf("shared"), lacks: lacksPinning},
	{specs: "hw:cpu_realtime", takes: onlyFalse, lacks: lacksPinning},
	{
		specs:      "hw:cpu_thread_policy hw:emulator_threads_policy hw:cpu_dedicated_mask hw:cpu_realtime_mask",
		properties: "hw_cpu_thread_policy hw_cpu_realtime_mask", lacks: lacksPinning,
	},
	{
		specs:      "hw:numa_nodes hw:numa_cpus.* hw:numa_mem.* hw:pci_numa_affinity_policy",
		properties: "hw_numa_nodes hw_numa_cpus* hw_numa_mem* hw_pci_numa_affinity_policy",
		lacks:      "guests have no NUMA layout",
	},
	{
		specs:      "hw:mem_page_size",
		properties: "hw_mem_page_size",
		takes:      oneOf("small", "any"),
		lacks:      "guests get no huge pages",
	},
	{
		specs:      "hw:locked_memory",
		properties: "hw_locked_memory",
		takes:      onlyFalse,
		lacks:      "a guest's memory is not locked",
	},
	{
		specs: "hw:mem_encryption hw:ephemeral_encryption", properties: "hw_mem_encryption hw_ephemeral_encryption",
		takes: onlyFalse, lacks: lacksEncryption,
	},
	{
		specs:      "hw:mem_encryption_model hw:ephemeral_encryption_format hw:tpm_secret_security",
		properties: "hw_mem_encryption_model hw_ephemeral_encryption_format hw_ephemeral_encryption_secret_uuid",
		lacks:      lacksEncryption,
	},
	{specs: "pci_passthrough:* accel:* hw:pmem", lacks: "no device of a host is passed to a guest"},
	{specs: "resources*:*", lacks: "only the flavor's own vCPUs, RAM and disk are counted"},
	{specs: "quota:cpu_shares quota:cpu_period quota:cpu_quota", lacks: "a guest's processor time is not limited"},
	{
		specs:      "hw:boot_menu hw:hide_hypervisor_id hide_hypervisor_id hw:virtio_packed_ring",
		properties: "hw_boot_menu img_hide_hypervisor_id hw_virtio_packed_ring hw_firmware_stateless hw_ipxe_boot ipxe_boot",
		takes:      onlyFalse,
		lacks:      lacksDevice,
	},
	{
		specs:      "hw:serial_port_count",
		properties: "hw_serial_port_count",
		takes:      oneOf("1"),
		lacks:      "a guest has one serial port",
	},
	{specs: "hw:redirected_usb_ports", properties: "hw_redirected_usb_ports", takes: oneOf("0"), lacks: lacksDevice},
	{
		specs: "hw:pmu hw:viommu_model hw:sound_model hw:usb_model",
		properties: "hw_pmu hw_viommu_model hw_sound_model hw_usb_model hw_time_hpet hw_video_ram hw_floppy_bus " +
			"hw_maxphysaddr_mode hw_maxphysaddr_bits hw_emulation_architecture",
		lacks: lacksDevice,
	},
	{
		properties: "kernel_id ramdisk_id os_command_line",
		takes:      oneOf("nokernel"),
		lacks:      "guests boot only from their disks",
	},
	{
		properties: "mappings img_mappings",
		takes:      oneOf("[]"),
		lacks:      "swap and ephemeral disks follow from the flavor",
	},
	{properties: "img_signature*", lacks: "signatures are not checked"},
	{
		properties: "hw_auto_disk_config auto_disk_config img_use_agent img_bittorrent bittorrent img_linked_clone img_cache_in_nova cache_in_nova",
		takes:      valueSet{"false", func(text string) bool { return isFalse(text) || text == "disabled" }},
		lacks:      otherHypervisor,
	},
	{
		specs:      "vmware:* quota:*_limit quota:*_reservation quota:*_shares_level quota:*_shares_share",
		properties: "vmware_* xenapi_* hw_disk_type hw_device_id img_compression_level instance_type_rxtx_factor",
		lacks:      otherHypervisor,
	},
}

var otherRows = []row{
	{
		specs: "ferry:protect", takes: boolean,
		does: "A server that is created with the flavor, or resized to it, gets a [standby](standbys.md).",
	},
	{
		specs: "ferry:failover_priority", takes: between(-1000, 1000),
		does: "Servers with a higher number [restart first](failover.md#the-order) when their host dies. The default is 0.",
	},
	{
		properties: "os_distro os_version os_admin_user img_type img_version img_owner_id owner_id instance_uuid rootfs_uuid " +
			"img_root_device_name root_device_name",
		takes: anything,
		does:  "It describes the image, and asks for nothing.",
	},
	{
		properties: "block_device_mapping img_block_device_mapping bdm_v2 img_bdm_v2", takes: anything,
		does: "A new server gets these [volumes](guests.md#volumes-at-a-create).",
	},
	{
		properties: "os_require_quiesce", takes: anything,
		does: "With `yes`, an image of the running server is made only if the guest agent freezes its filesystems.",
	},
	{
		properties: "os_skip_agent_inject_files_at_boot os_skip_agent_inject_ssh",
		takes:      anything,
		does:       "It says how to inject files or keys, which is refused when it is asked for.",
	},
	{
		specs:      "hw:* hw_rng:* hw_video:* os:* quota:*",
		properties: "hw_*",
		lacks:      misspelt,
	},
}

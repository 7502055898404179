<domain type="qemu">
  <name>ferry-SERVER</name>
  <uuid>SERVER</uuid>
  <metadata></metadata>
  <sysinfo type="smbios">
    <system>
      <entry name="manufacturer">Ferry</entry>
      <entry name="product">Ferry server</entry>
      <entry name="serial">SERVER</entry>
    </system>
  </sysinfo>
  <os>
    <type arch="x86_64" machine="pc-q35-7.2">hvm</type>
    <loader readonly="yes" type="pflash">/usr/share/OVMF/OVMF_CODE_4M.fd</loader>
    <nvram template="/usr/share/OVMF/OVMF_VARS_4M.fd">/ferry/nvram</nvram>
    <boot dev="hd"></boot>
    <smbios mode="sysinfo"></smbios>
  </os>
  <features>
    <acpi></acpi>
    <apic></apic>
  </features>
  <cpu match="exact" mode="custom" check="none">
    <model fallback="forbid">qemu64</model>
  </cpu>
  <clock offset="utc"></clock>
  <on_poweroff>destroy</on_poweroff>
  <on_reboot>restart</on_reboot>
  <on_crash>destroy</on_crash>
  <devices>
    <disk type="file" device="disk">
      <driver name="qemu" type="qcow2" cache="none" discard="unmap"></driver>
      <source file="/ferry/root"></source>
      <target dev="vda" bus="virtio"></target>
      <address type="pci" domain="0x0000" bus="0x01" slot="0x00" function="0x0"></address>
    </disk>
    <disk type="file" device="disk">
      <driver name="qemu" type="qcow2" cache="none" discard="unmap"></driver>
      <source file="/ferry/ephemeral"></source>
      <target dev="vdb" bus="virtio"></target>
      <address type="pci" domain="0x0000" bus="0x02" slot="0x00" function="0x0"></address>
    </disk>
    <disk type="file" device="cdrom">
      <driver name="qemu" type="raw"></driver>
      <source file="/ferry/config"></source>
      <target dev="sda" bus="sata"></target>
      <readonly></readonly>
      <address type="drive" controller="0" bus="0" target="0" unit="0"></address>
    </disk>
    <controller type="usb" index="0" model="none"></controller>
    <controller type="sata" index="0">
      <address type="pci" domain="0x0000" bus="0x00" slot="0x1f" function="0x2"></address>
    </controller>
    <controller type="pci" index="0" model="pcie-root"></controller>
    <controller type="pci" index="1" model="pcie-root-port">
      <model name="pcie-root-port"></model>
      <target chassis="1" port="16"></target>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x02" function="0x0" multifunction="on"></address>
    </controller>
    <controller type="pci" index="2" model="pcie-root-port">
      <model name="pcie-root-port"></model>
      <target chassis="2" port="17"></target>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x02" function="0x1"></address>
    </controller>
    <controller type="pci" index="3" model="pcie-root-port">
      <model name="pcie-root-port"></model>
      <target chassis="3" port="18"></target>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x02" function="0x2"></address>
    </controller>
    <serial type="pty">
      <target type="isa-serial" port="0">
        <model name="isa-serial"></model>
      </target>
    </serial>
    <input type="mouse" bus="ps2"></input>
    <input type="keyboard" bus="ps2"></input>
    <audio id="1" type="none"></audio>
    <video>
      <model type="vga" heads="1" vram="16384" primary="yes"></model>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x01" function="0x0"></address>
    </video>
    <memballoon model="none"></memballoon>
  </devices>
  <commandline xmlns="http://libvirt.org/schemas/domain/qemu/1.0">
    <arg value="-netdev"></arg>
    <arg value="user,id=user0,restrict=on"></arg>
    <arg value="-device"></arg>
    <arg value="virtio-net-pci,netdev=user0,mac=52:54:00:00:00:01,addr=0xf,romfile="></arg>
  </commandline>
</domain>

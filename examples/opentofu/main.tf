# A web server on a network of its own, with a firewall, a floating address and two volumes. It needs a cloud with OVN.
#
#   tofu init && tofu apply -var image=debian
#   tofu apply -var image=debian -var flavor=m1.small -var data_gib=3    # resizes the server, and grows its data
#   tofu destroy -var image=debian
terraform {
  required_providers {
    openstack = { source = "registry.terraform.io/terraform-provider-openstack/openstack" }
  }
}

variable "image" { description = "The name of the server's image" }
variable "flavor" { default = "m1.tiny" }
variable "data_gib" { default = 1 }
variable "external_network" { default = "public" }

data "openstack_images_image_v2" "system" {
  name = var.image
}

data "openstack_networking_network_v2" "external" {
  name     = var.external_network
  external = true
}

resource "openstack_networking_network_v2" "web" {
  name = "web"
}

resource "openstack_networking_subnet_v2" "web" {
  name       = "web"
  network_id = openstack_networking_network_v2.web.id
  cidr       = "10.0.1.0/24"
}

resource "openstack_networking_router_v2" "web" {
  name                = "web"
  external_network_id = data.openstack_networking_network_v2.external.id
}

resource "openstack_networking_router_interface_v2" "web" {
  router_id = openstack_networking_router_v2.web.id
  subnet_id = openstack_networking_subnet_v2.web.id
}

resource "openstack_networking_secgroup_v2" "web" {
  name        = "web"
  description = "HTTPS from anywhere, and SSH from the group's own servers"
}

resource "openstack_networking_secgroup_rule_v2" "https" {
  security_group_id = openstack_networking_secgroup_v2.web.id
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "tcp"
  port_range_min    = 443
  port_range_max    = 443
  remote_ip_prefix  = "0.0.0.0/0"
}

resource "openstack_networking_secgroup_rule_v2" "ssh" {
  security_group_id = openstack_networking_secgroup_v2.web.id
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "tcp"
  port_range_min    = 22
  port_range_max    = 22
  remote_group_id   = openstack_networking_secgroup_v2.web.id
}

# The port keeps its address if the server is replaced.
resource "openstack_networking_port_v2" "web" {
  name               = "web"
  network_id         = openstack_networking_network_v2.web.id
  security_group_ids = [openstack_networking_secgroup_v2.web.id]
  fixed_ip {
    subnet_id = openstack_networking_subnet_v2.web.id
  }
}

resource "openstack_compute_instance_v2" "web" {
  name        = "web"
  flavor_name = var.flavor
  block_device {
    source_type           = "image"
    uuid                  = data.openstack_images_image_v2.system.id
    destination_type      = "volume"
    volume_size           = 2
    boot_index            = 0
    delete_on_termination = true
  }
  network {
    port = openstack_networking_port_v2.web.id
  }
  # A server does one thing at a time, so its volume grows before it is resized.
  depends_on = [openstack_blockstorage_volume_v3.data]
}

resource "openstack_blockstorage_volume_v3" "data" {
  name                 = "web-data"
  size                 = var.data_gib
  enable_online_resize = true
  metadata             = { role = "web" }
}

resource "openstack_compute_volume_attach_v2" "data" {
  instance_id = openstack_compute_instance_v2.web.id
  volume_id   = openstack_blockstorage_volume_v3.data.id
}

resource "openstack_networking_floatingip_v2" "web" {
  pool    = data.openstack_networking_network_v2.external.name
  port_id = openstack_networking_port_v2.web.id
  # Only a port whose subnet has a router can have a floating address.
  depends_on = [openstack_networking_router_interface_v2.web]
}

output "address" {
  value = openstack_networking_floatingip_v2.web.address
}

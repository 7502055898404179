terraform {
  required_providers {
    openstack = { source = "registry.terraform.io/terraform-provider-openstack/openstack" }
  }
}

variable "public_key" {}
variable "flavor" { default = "m1.tiny" }
variable "image" { default = "image" }
variable "live" { default = "false" }

resource "openstack_compute_keypair_v2" "key" {
  name       = "tofu"
  public_key = var.public_key
}

resource "openstack_compute_servergroup_v2" "apart" {
  name     = "tofu"
  policies = ["anti-affinity"]
}

resource "openstack_compute_instance_v2" "web" {
  count       = 2
  name        = "tofu${count.index}"
  image_name  = var.image
  flavor_name = var.flavor
  key_pair    = openstack_compute_keypair_v2.key.name
  user_data   = "#cloud-config\n"
  metadata    = { role = "web", "ferry:live_resize" = var.live }
  tags        = ["web"]
  network {
    name = "private"
  }
  scheduler_hints {
    group = openstack_compute_servergroup_v2.apart.id
  }
}

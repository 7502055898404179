# A server that boots from a volume, with a second volume for its data. Raise data_gib to grow that while it is attached.
terraform {
  required_providers {
    openstack = { source = "registry.terraform.io/terraform-provider-openstack/openstack" }
  }
}

variable "image" { default = "image" }
variable "data_gib" { default = 1 }

data "openstack_images_image_v2" "system" {
  name = var.image
}

resource "openstack_compute_instance_v2" "db" {
  name        = "db"
  flavor_name = "m1.tiny"
  block_device {
    source_type           = "image"
    uuid                  = data.openstack_images_image_v2.system.id
    destination_type      = "volume"
    volume_size           = 2
    boot_index            = 0
    delete_on_termination = true
  }
  network {
    name = "private"
  }
}

resource "openstack_blockstorage_volume_v3" "data" {
  name                 = "data"
  size                 = var.data_gib
  enable_online_resize = true
  metadata             = { role = "db" }
}

resource "openstack_compute_volume_attach_v2" "data" {
  instance_id = openstack_compute_instance_v2.db.id
  volume_id   = openstack_blockstorage_volume_v3.data.id
}

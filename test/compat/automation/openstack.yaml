plugin: openstack.cloud.openstack
expand_hostvars: true
fail_on_errors: true

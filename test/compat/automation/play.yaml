- hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - openstack.cloud.keypair:
        name: ansible
        public_key: "{{ public_key }}"
    - openstack.cloud.server_group:
        name: ansible
        policy: anti-affinity
      register: group
    - openstack.cloud.server:
        name: ansible
        image: image
        flavor: m1.tiny
        key_name: ansible
        auto_ip: false
        userdata: "#cloud-config\n"
        metadata: {role: web}
        scheduler_hints: {group: "{{ group.server_group.id }}"}

- hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - openstack.cloud.server:
        name: db
        image: image
        flavor: m1.tiny
        auto_ip: false
    - openstack.cloud.volume:
        name: ansible-data
        size: 1
    - openstack.cloud.server_volume:
        server: db
        volume: ansible-data

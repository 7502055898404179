# A web server on a network of its own, with a firewall, a floating address and a volume. It needs a cloud with OVN.
#
#   ansible-playbook web.yaml -e image=debian
#   ansible-playbook web.yaml -e image=debian -e flavor=m1.small    # resizes the server
#   ansible-playbook web.yaml -e state=absent                       # destroys all of it
- name: A web server
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    state: present
    flavor: m1.tiny
    external_network: public
  tasks:
    - name: Build
      when: state == "present"
      block:
        - name: Make the network
          openstack.cloud.network:
            name: web
        - name: Make the subnet
          openstack.cloud.subnet:
            name: web
            network: web
            cidr: 10.0.1.0/24
        - name: Make the router
          openstack.cloud.router:
            name: web
            network: "{{ external_network }}"
            interfaces: [web]
        - name: Make the security group
          openstack.cloud.security_group:
            name: web
            description: HTTPS from anywhere, and SSH from the group's own servers
        - name: Allow HTTPS
          openstack.cloud.security_group_rule:
            security_group: web
            protocol: tcp
            port_range_min: 443
            port_range_max: 443
            remote_ip_prefix: 0.0.0.0/0
        - name: Allow SSH within the group
          openstack.cloud.security_group_rule:
            security_group: web
            protocol: tcp
            port_range_min: 22
            port_range_max: 22
            remote_group: web
        - name: Make the server
          openstack.cloud.server:
            name: web
            image: "{{ image }}"
            flavor: "{{ flavor }}"
            network: web
            security_groups: [web]
            auto_ip: false
          register: web
        - name: Make the volume
          openstack.cloud.volume:
            name: web-data
            size: 1
        - name: Attach the volume
          openstack.cloud.server_volume:
            server: web
            volume: web-data
        - name: Give the server a floating address
          openstack.cloud.floating_ip:
            server: web
            network: "{{ external_network }}"

    # openstack.cloud has no module that resizes a server, so these tasks call the Compute API.
    - name: Resize
      when: state == "present" and web.server.flavor.original_name != flavor
      vars:
        server_url: "{{ (web.server.links | selectattr('rel', '==', 'self') | first).href }}"
      block:
        - name: Find the flavor
          openstack.cloud.compute_flavor_info:
            name: "{{ flavor }}"
          register: wanted
          failed_when: wanted.flavors | length != 1
        - name: Get a token
          openstack.cloud.auth:
          register: login
          no_log: true
        - name: Ask for the resize
          ansible.builtin.uri:
            url: "{{ server_url }}/action"
            method: POST
            headers: {X-Auth-Token: "{{ login.auth_token }}"}
            body_format: json
            body: {resize: {flavorRef: "{{ wanted.flavors[0].id }}"}}
            status_code: 202
          changed_when: true
        - name: Wait for the resize
          ansible.builtin.uri:
            url: "{{ server_url }}"
            headers: {X-Auth-Token: "{{ login.auth_token }}"}
          register: resized
          until: resized.json.server.status != "RESIZE"
          failed_when: resized.json.server.status not in ["RESIZE", "VERIFY_RESIZE"]
          retries: 900
          delay: 2
        - name: Confirm the resize
          ansible.builtin.uri:
            url: "{{ server_url }}/action"
            method: POST
            headers: {X-Auth-Token: "{{ login.auth_token }}"}
            body_format: json
            body: {confirmResize: null}
            status_code: 204
          changed_when: true
        - name: Wait for the confirm
          ansible.builtin.uri:
            url: "{{ server_url }}"
            headers: {X-Auth-Token: "{{ login.auth_token }}"}
          register: confirmed
          until: confirmed.json.server.status != "VERIFY_RESIZE"
          retries: 900
          delay: 2

    - name: Destroy
      when: state == "absent"
      block:
        - name: Delete the server and its floating address
          openstack.cloud.server:
            name: web
            delete_ips: true
            state: absent
        - name: Delete the volume
          openstack.cloud.volume:
            name: web-data
            state: absent
        - name: Delete the security group
          openstack.cloud.security_group:
            name: web
            state: absent
        - name: Delete the router
          openstack.cloud.router:
            name: web
            state: absent
        - name: Delete the network and its subnet
          openstack.cloud.network:
            name: web
            state: absent

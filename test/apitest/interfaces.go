package apitest

import (
	"net/http"

	"github.com/stretchr/testify/require"
)

func (s Server) interfacesPath() string { return "servers/" + s.ID + "/os-interface" }

// Interfaces returns one attribute of each of the server's interfaces.
func (s Server) Interfaces(attribute string) []string {
	s.T.Helper()
	return s.Get(s.interfacesPath()).Want(http.StatusOK).Each("interfaceAttachments", attribute)
}

// AskToPlug asks for one more interface. fields is the inside of its JSON object, with args as in JSONf.
func (s Server) AskToPlug(fields string, args ...any) Reply {
	return s.Post(s.interfacesPath(), `{"interfaceAttachment": {`+JSONf(fields, args...)+"}}")
}

// Plug attaches an interface, and returns its port.
func (s Server) Plug(fields string, args ...any) Resource {
	s.T.Helper()
	id := s.AskToPlug(fields, args...).Want(http.StatusOK).Text("interfaceAttachment/port_id")
	op := s.Ends()
	require.Equal(s.T, "done", op.Text("state"), "%s", op.Body)
	return Resource{s.User, "port", id}
}

// AskToUnplug asks to detach a port.
func (s Server) AskToUnplug(portID string) Reply {
	return s.Do(http.MethodDelete, s.interfacesPath()+"/"+portID, "")
}

// Unplug detaches a port.
func (s Server) Unplug(portID string) {
	s.T.Helper()
	s.AskToUnplug(portID).Want(http.StatusAccepted)
	op := s.Ends()
	require.Equal(s.T, "done", op.Text("state"), "%s", op.Body)
}

// Convert asks to bring a flat network under OVN.
func (u User) Convert(network, physicalNetwork string, vlan int) Reply {
	return u.Post("/ferry/v1/networks/"+network+"/convert",
		JSONf(`{"physical_network": %s, "vlan": %s}`, physicalNetwork, vlan))
}

// Switch asks to take a port from its bridge to OVN.
func (s Server) Switch(portID string) Reply {
	return s.Post("/ferry/v1/servers/"+s.ID+"/ports/"+portID+"/switch", "")
}

package wire

import (
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/operation"
)

// AdoptDomains asks a conductor to take over guests that Ferry did not make.
const AdoptDomains Method[AdoptionRequest, []Adoption] = "adopt_domains"

// AdoptionRequest names a host's domains, by name or UUID. With none it takes all that are not Ferry's.
type AdoptionRequest struct {
	Caller  cloud.Caller `json:"caller"`
	Host    string       `json:"host"`
	Domains []string     `json:"domains,omitempty"`
	DryRun  bool         `json:"dry_run,omitempty"`
}

// Adoption is the result of adopting one domain.
type Adoption struct {
	Domain    string `json:"domain"`
	ServerID  string `json:"server_id"`
	Running   bool   `json:"running"`
	Refusal   string `json:"refusal,omitempty"`
	Name      string `json:"name,omitempty"`
	ProjectID string `json:"project_id,omitempty"`
	Flavor    string `json:"flavor,omitempty"`
	NewFlavor bool   `json:"new_flavor,omitempty"`
}

// ListForeignDomains asks an agent for the guests that are not Ferry's.
const ListForeignDomains Method[None, []vm.Domain] = "survey_domains"

// The tasks of an adoption.
const (
	// Adopt makes a guest a server's first copy, without touching its power or its files.
	Adopt TaskKind[NewCopy, vm.Machine] = operation.StepAdopt
	// Disown undoes Adopt.
	Disown TaskKind[CopyRef, None] = "disown"
)

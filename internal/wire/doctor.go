package wire

import "github.com/ferry/ferry/internal/cloud"

// Examine compares the database with what every host has.
const Examine Method[Examination, Diagnosis] = "examine"

// Examination says what to do about the differences.
type Examination struct {
	Caller cloud.Caller `json:"caller"`
	Repair bool         `json:"repair,omitempty"`
	// Discard names a server whose quarantined copies are to be deleted.
	Discard string `json:"discard,omitempty"`
}

// Diagnosis is the outcome of an examination.
type Diagnosis struct {
	Hosts    int       `json:"hosts"`
	Servers  int       `json:"servers"`
	Findings []Finding `json:"findings"`
}

// Finding is a difference, or, if it is not a Problem, something that an operator may want to know.
type Finding struct {
	Kind     string `json:"kind"`
	Problem  bool   `json:"problem"`
	Host     string `json:"host,omitempty"`
	ServerID string `json:"server_id,omitempty"`
	Detail   string `json:"detail"`
	// Remedy says what a repair does if the finding is Repairable, and otherwise what an operator can do.
	Remedy     string `json:"remedy,omitempty"`
	Repairable bool   `json:"repairable,omitempty"`
	// Repairing means that this examination has made the repair or begun it.
	Repairing bool `json:"repairing,omitempty"`
	// RepairFailure is why the last repair of the server failed. It makes the finding a Problem.
	RepairFailure string `json:"repair_failure,omitempty"`
}

// TakeStock asks an agent for all that its host has.
const TakeStock Method[None, Stock] = "take_stock"

// DescribeCopy asks an agent for the machine that its journal has for a copy.
const DescribeCopy Method[CopyQuery, cloud.Machine] = "describe_copy"

// Stock is a host's journal, domains and disk files, each read by itself.
type Stock struct {
	Copies  []StockCopy   `json:"copies"`
	Domains []StockDomain `json:"domains"`
	// Path is the directory that holds the instance directories, and Entries all that is in it.
	Path    string       `json:"path"`
	Entries []StockEntry `json:"entries"`
	// Findings are what the agent's checks of its host have found. They name no host.
	Findings []Finding `json:"findings,omitempty"`
}

// StockCopy is a copy in the journal.
type StockCopy struct {
	ServerID    string `json:"server_id"`
	Copy        string `json:"copy"`
	Dir         string `json:"dir"`
	Sealed      bool   `json:"sealed,omitempty"`
	Quarantined bool   `json:"quarantined,omitempty"`
	// Arriving means that it is not yet whole. Size is its machine's.
	Arriving bool       `json:"arriving,omitempty"`
	Size     cloud.Size `json:"size"`
	// Uses lists the files that it needs. Layered means that a disk has more than its overlay.
	Uses    []string `json:"uses"`
	Layered bool     `json:"layered,omitempty"`
	// Damage says why it could not boot.
	Damage string `json:"damage,omitempty"`
}

// StockDomain is a guest of the hypervisor. Copy is "" if it is not Ferry's.
type StockDomain struct {
	ID      string `json:"id"`
	Copy    string `json:"copy,omitempty"`
	Running bool   `json:"running"`
}

// StockEntry is a directory or a file beside the instance directories.
type StockEntry struct {
	Name string `json:"name"`
	// Disks are the disk files in it that have names of Ferry's, and Foreign the files that Ferry would not make.
	Disks   []string `json:"disks,omitempty"`
	Foreign []string `json:"foreign,omitempty"`
}

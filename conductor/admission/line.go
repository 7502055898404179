package admission

import (
	"hash/crc32"
	"sync"
)

// projectQueues is where a project's creates wait for each other. They would otherwise wait for its quota
// lock, each with a connection, and a burst would leave none for leases, claims or other projects.
type projectQueues [64]sync.Mutex

func (l *projectQueues) join(projectID string) (leave func()) {
	line := &l[crc32.ChecksumIEEE([]byte(projectID))%uint32(len(l))]
	line.Lock()
	return line.Unlock
}

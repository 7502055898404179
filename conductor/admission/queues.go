package admission

import (
	"hash/crc32"
	"sync"
)

// projectQueues makes a project's creates wait for each other in memory. Otherwise each would hold a database
// connection while it waited for the quota lock, and a burst would leave none for leases or for other
// projects.
type projectQueues [64]sync.Mutex

func (q *projectQueues) join(projectID string) (leave func()) {
	queue := &q[crc32.ChecksumIEEE([]byte(projectID))%uint32(len(q))]
	queue.Lock()
	return queue.Unlock
}

package output

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestATableWrapsToATerminalAndKeepsIDsWhole(t *testing.T) {
	const id = "6f1c2a9e-3d54-4b7a-9c01-5e8d7f20b4a3"
	wide := Table{{"ID", "NAME", "WHY"}, {id, "数据库数据库数据库", "It is locked\x1b by its owner."}}
	assert.Equal(t, ""+
		"ID                                    NAME          WHY\n"+
		id+"  数据库数据库  It is locked\n"+
		"                                      数据库        by its\n"+
		"                                                    owner.\n", wide.render(60))
	assert.Contains(t, wide.String(), id+"  数据库数据库数据库  It is locked  by its owner.\n")
}

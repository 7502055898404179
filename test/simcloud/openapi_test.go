package simcloud_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"net/http"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ferry/ferry/api/rest"
	"github.com/ferry/ferry/test/apitest"
)

func TestTheOpenAPIFileDescribesTheRoutesAndTheirBodies(t *testing.T) {
	const prefix = "/ferry/v1"
	c := newCloud(t, 2, oneNetwork, apitest.SimulatedOVN)
	_, _, _, ids := c.createOneOfEach()
	document, err := openapi3.NewLoader().LoadFromData(c.admin.Get(prefix + "/openapi.yaml").Want(http.StatusOK).Body)
	require.NoError(t, err)
	require.NoError(t, document.Validate(t.Context()))

	roles := map[rest.Access]string{
		rest.Admin: "admin", rest.Fleet: "fleet", rest.Member: "member", rest.Reader: "reader",
	}
	var served, described []string
	for _, r := range c.routes() {
		if path, ours := strings.CutPrefix(r.pattern, prefix); ours {
			served = append(served, r.method+" "+path+" "+roles[r.access])
		}
	}
	for path, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			described = append(described, fmt.Sprint(method, " ", path, " ", operation.Extensions["x-role"]))
		}
	}
	assert.ElementsMatch(t, served, described)

	keys := clientKeys(t)
	for name, schema := range document.Components.Schemas {
		assert.ElementsMatch(t, keys(name), slices.Collect(maps.Keys(schema.Value.Properties)), "the keys of client.%s",
			name)
	}

	c.admin.Do(http.MethodPut, "/identity/v3/projects/"+c.admin.ProjectID+"/users/"+c.admin.ID+"/roles/fleet", "").
		Want(http.StatusNoContent)
	answered := 0
	for path, item := range document.Paths.Map() {
		if item.Get == nil || item.Get.Responses.Status(http.StatusOK).Value.Content.Get("application/json") == nil {
			continue
		}
		reply := c.admin.Get(route{pattern: prefix + path}.fill(ids))
		response := item.Get.Responses.Default()
		if reply.Status == http.StatusOK {
			response, answered = item.Get.Responses.Status(reply.Status), answered+1
		}
		var body any
		require.NoError(t, json.Unmarshal(reply.Body, &body))
		assert.NoError(t, response.Value.Content.Get("application/json").Schema.Value.VisitJSON(body), path)
	}
	assert.Greater(t, answered, 10)
}

// clientKeys reads the source of package client, and returns a lookup of each struct's JSON keys.
func clientKeys(t *testing.T) (keys func(name string) []string) {
	paths, err := filepath.Glob("../../client/*.go")
	require.NoError(t, err)
	structs, aliases := map[string]*ast.StructType{}, map[string]string{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				structs[spec.Name.Name], _ = spec.Type.(*ast.StructType)
				if other, isAlias := spec.Type.(*ast.Ident); isAlias {
					aliases[spec.Name.Name] = other.Name
				}
			}
		}
	}
	keys = func(name string) (found []string) {
		name = cmp.Or(aliases[name], name)
		require.NotNil(t, structs[name], "package client has no struct %s", name)
		for _, field := range structs[name].Fields.List {
			if field.Names == nil {
				found = append(found, keys(field.Type.(*ast.Ident).Name)...)
			} else if field.Tag != nil {
				key, _, _ := strings.Cut(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("json"), ",")
				found = append(found, key)
			}
		}
		return slices.DeleteFunc(found, func(key string) bool { return key == "-" })
	}
	return keys
}

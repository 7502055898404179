// Package archive saves a cloud's database and files in one text file, which tests of later releases must be
// able to open. An archive is never edited, and the keys in it are test keys that protect nothing. Not for
// import by other programs.
package archive

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"golang.org/x/tools/txtar"

	"github.com/ferry/ferry/db"
	"github.com/ferry/ferry/test/services"
)

const (
	// Root stands for the cloud's directory in an archive's text files.
	Root = "/CLOUD"

	formatsDir   = "testdata/formats"
	dumpName     = "database.sql"
	endOfSQL     = ";\n"
	binarySuffix = ".gz.base64"
)

// Archive holds the files that one release stored. A newline is appended to each file, and Unpack removes it.
type Archive struct{ txtar.Archive }

// NameToWrite returns the name that WRITE_FORMATS gives the present release's archives, or "" if none are to be
// written.
func NameToWrite() string { return os.Getenv("WRITE_FORMATS") }

// All reads every release's archive of one kind, keyed by file name.
func All(t *testing.T, kind string) map[string]Archive {
	paths, err := filepath.Glob(filepath.Join(formatsDir, "*."+kind+".txtar"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	found := map[string]Archive{}
	for _, path := range paths {
		parsed, err := txtar.ParseFile(path)
		require.NoError(t, err)
		found[filepath.Base(path)] = Archive{*parsed}
	}
	return found
}

// Pack archives a stopped cloud's database and files, except the files for which skip returns true.
func Pack(t *testing.T, dir string, database *db.DB, skip func(name string) bool) (a Archive) {
	add := func(name string, content []byte) { a.Add(name, bytes.ReplaceAll(content, []byte(dir), []byte(Root))) }
	add(dumpName, []byte(strings.Join(services.Dump(t, database, true), endOfSQL)))
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || strings.HasPrefix(name, "ferry.db") ||
			entry.Name() == "reserve" || entry.Name() == "lock" || skip(name) {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		if utf8.Valid(content) && !bytes.Contains(content, []byte{0}) {
			add(name, content)
			return err
		}
		require.False(t, bytes.Contains(content, []byte(dir)), "%s names the cloud's directory", name)
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		_, writeErr := packer.Write(content)
		err = errors.Join(err, writeErr, packer.Close())
		a.Add(name+binarySuffix, base64.StdEncoding.AppendEncode(nil, packed.Bytes()))
		return err
	}))
	return a
}

// Add appends a file to the archive.
func (a *Archive) Add(name string, content []byte) {
	a.Files = append(a.Files, txtar.File{Name: name, Data: append(content, '\n')})
}

// Save writes the archive under the name that Wanted returns.
func (a Archive) Save(t *testing.T, kind string) {
	require.NoError(t, os.MkdirAll(formatsDir, 0o755))
	require.NoError(t,
		os.WriteFile(filepath.Join(formatsDir, NameToWrite()+"."+kind+".txtar"), txtar.Format(&a.Archive), 0o644))
}

// Unpack fills a cloud's directory and its database.
func (a Archive) Unpack(t *testing.T, dir string, database *db.DB) {
	for _, file := range a.Files {
		content := bytes.ReplaceAll(bytes.TrimSuffix(file.Data, []byte("\n")), []byte(Root), []byte(dir))
		name, binary := strings.CutSuffix(file.Name, binarySuffix)
		if binary {
			unpacker, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(file.Data)))
			require.NoError(t, err)
			content, err = io.ReadAll(unpacker)
			require.NoError(t, err)
		}
		path := filepath.Join(dir, name)
		if name == dumpName {
			services.Restore(t, database, strings.Split(string(content), endOfSQL))
		} else {
			require.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o700)))
		}
	}
}

package settings

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"eoib/ctrlproto"
)

const maxKeyFileLen = 64 << 10

// NewKey returns a random key, as a line of a key file holds it.
func NewKey() string {
	var key ctrlproto.Key
	_, _ = rand.Read(key[:]) // it never fails
	return base64.StdEncoding.EncodeToString(key[:])
}

// Keys reads KeyFile, and returns none if that is not set.
func (c *Common) Keys() ([]ctrlproto.Key, error) {
	if c.KeyFile == "" {
		return nil, nil
	}
	text, err := ReadText(c.KeyFile, maxKeyFileLen)
	if err != nil {
		return nil, fmt.Errorf("read the key file: %w", err)
	}
	keys, err := parseKeys(string(text))
	if err != nil {
		return nil, fmt.Errorf("key file %s: %w", c.KeyFile, err)
	}
	return keys, nil
}

// parseKeys takes a key a line. Its errors never quote a line, which may be a secret.
func parseKeys(text string) ([]ctrlproto.Key, error) {
	var keys []ctrlproto.Key
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		key, err := base64.StdEncoding.DecodeString(line)
		if err != nil || len(key) != len(ctrlproto.Key{}) {
			return nil, fmt.Errorf("line %d is not a key: want the 44 characters that eoibgw keygen prints", i+1)
		}
		if !slices.Contains(keys, ctrlproto.Key(key)) {
			keys = append(keys, ctrlproto.Key(key))
		}
	}
	if len(keys) < 1 || len(keys) > ctrlproto.MaxKeys {
		return nil, fmt.Errorf("it has %d keys: want one from eoibgw keygen, or two during a rotation", len(keys))
	}
	return keys, nil
}

// ReadText returns a file of at most limit bytes as UTF-8, whichever byte order
// mark its editor gave it.
func ReadText(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it was only read
	raw, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(raw)) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d KiB", path, limit>>10)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	return text, err
}

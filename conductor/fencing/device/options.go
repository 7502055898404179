package device

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const hidden = "[hidden]"

// options are what an agent reads on its standard input, apart from the action.
type options map[string]string

var (
	optionName = regexp.MustCompile(`^[a-z][A-Za-z0-9_]{0,63}$`)
	secretName = regexp.MustCompile(`passw|secret|token|community|apikey|(^|_)(key|kg)$`)
	// flagInside finds a word that a program would take for a flag. Agents put values into commands unquoted.
	flagInside = regexp.MustCompile(`(^|\s)["'\\]*-`)
	// plainRun finds the parts of a secret that no quoting or escaping would change.
	plainRun = regexp.MustCompile(`[A-Za-z0-9]{4,}`)
)

// refusals lists the options that no device may have.
var refusals = []struct {
	names  *regexp.Regexp
	reason string
}{
	{regexp.MustCompile(`^(action|option|operation|help|version)$`), "Ferry chooses the action"},
	{regexp.MustCompile(`(_script|_path|_cmd|_command|^exec|^ssh_options|sudo|^runonfail|^runonwarn)$`),
		"it could run another program"},
	{regexp.MustCompile(`^(verbose|debug|logfile)`), "the agent would log its secrets"},
	{regexp.MustCompile(`^(missing_as_off|record_only|network_fencing)$`), "a host that runs could pass for off"},
}

func parseOptions(written map[string]value) (options, error) {
	parsed := options{}
	for _, key := range slices.Sorted(maps.Keys(written)) {
		name, text := strings.ReplaceAll(key, "-", "_"), written[key].text
		if !optionName.MatchString(name) {
			return nil, errors.New("an option's name must be letters, digits and underscores, and start in lower case")
		} else if _, repeated := parsed[name]; repeated {
			return nil, fmt.Errorf("the option %s is given twice", name)
		} else if reason := refuse(name, text); reason != "" {
			return nil, fmt.Errorf("the option %s is refused: %s", name, reason)
		}
		parsed[name] = text
	}
	return parsed, nil
}

func refuse(name, text string) (reason string) {
	for _, refusal := range refusals {
		// api_path is part of a URL.
		if refusal.names.MatchString(name) && name != "api_path" {
			return refusal.reason
		}
	}
	switch {
	case text == "":
		return "its value must be text that is not empty, a number or a boolean"
	case strings.ContainsFunc(text, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp) }):
		return "its value has a line break or another control character"
	case strings.TrimSpace(text) != text || strings.HasPrefix(text, `"`) && strings.HasSuffix(text, `"`):
		return "the agent would drop the spaces or the quotes around its value"
	case !secretName.MatchString(name) && flagInside.MatchString(text):
		return "a word of its value starts with a dash"
	}
	return ""
}

func (o options) input(action string) string {
	var lines strings.Builder
	for _, name := range slices.Sorted(maps.Keys(o)) {
		lines.WriteString(name + "=" + o[name] + "\n")
	}
	return lines.String() + "action=" + action + "\n"
}

func (o options) secrets() (secrets []string) {
	for name, text := range o {
		if secretName.MatchString(name) {
			secrets = append(secrets, text)
		}
	}
	return secrets
}

// scrub hides the secrets in what an agent has printed, and their parts too, in case it has escaped them.
func (o options) scrub(output string) string {
	secrets := o.secrets()
	for _, secret := range o.secrets() {
		secrets = append(secrets, plainRun.FindAllString(secret, -1)...)
	}
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, secret := range secrets {
		pairs = append(pairs, secret, hidden)
	}
	return strings.NewReplacer(pairs...).Replace(output)
}

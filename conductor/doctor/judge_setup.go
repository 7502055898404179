package doctor

// setup passes on what a host's agent has found wrong with the host itself. Only an operator can mend that.
func (j *checker) setup(host *hostView) {
	for _, found := range host.Findings {
		f := j.note("setup", host.Name, "", "%s", found.Detail)
		f.Problem, f.Remedy = found.Problem, found.Remedy
	}
}

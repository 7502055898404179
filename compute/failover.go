package compute

func (a *agent) addFailoverHandlers() {}

package conductor

func (s *services) addBackups() {}
